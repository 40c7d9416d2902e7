"""`change_points` on noise, steps and degenerate series."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from monitor import InputError, change_points


def noises(rng, count):
    return {
        "normal": rng.normal(size=count),
        "heavy": rng.standard_t(2, count),
        "skewed": rng.lognormal(size=count),
        "correlated": signal.lfilter([0.7], [1, -0.7], rng.normal(size=count)),
        "counts": rng.poisson(0.3, count).astype(float),
    }


@pytest.mark.parametrize("count", [30, 200, 2000])
def test_change_points_are_quiet_on_noise(count):
    raised = pd.DataFrame(
        [
            {k: bool(change_points(v)) for k, v in noises(np.random.default_rng(s), count).items()}
            for s in range(60)
        ]
    )
    assert raised.mean().max() <= 0.07, raised.mean()


@pytest.mark.parametrize("kind", ["normal", "heavy", "correlated"])
def test_change_points_find_steps_through_outliers_and_gaps(kind):
    right = 0
    for seed in range(30):
        series = noises(np.random.default_rng(seed), 300)[kind] + np.repeat([0, 4, -1], 100)
        series[[20, 150]], series[40:50] = 1e6, np.nan
        points = change_points(pd.Series(1e-6 * series + 5))
        right += len(points) == 2 and np.abs(np.subtract(points, [100, 200])).max() <= 3
    assert right >= 27


def test_change_points_on_short_flat_and_noiseless_series():
    assert [change_points(series) for series in ([], [1, 9, 1], [3.0] * 50, [None] * 20)] == [[]] * 4
    assert change_points([0] * 20 + [1] * 20 + [0] * 9) == [20, 40]
    with pytest.raises(InputError, match="one series"):
        change_points(np.zeros((9, 2)))
