import numpy as np
import pytest

from monitor.core.data.inputs import Feature, Inputs
from monitor.core.stats import distances
from monitor.core.stats.bins import NOVEL, fit_bins


def column(values):
    return Inputs([Feature("x")], np.asarray(values, float)[:, None], {}, np.zeros(1))


@pytest.mark.parametrize("distinct", [1, 5, 40])
@pytest.mark.parametrize("order", [1, -1])
def test_float32_and_its_decimal_text_are_the_same_distribution(distinct, order):
    narrow = (np.random.default_rng(0).integers(1, distinct + 1, 2000) * 1.15078).astype("float32")
    reference, live = (column(narrow), column(narrow.astype(str)))[::order]
    assert (reference.matrix != live.matrix).any()

    bins = fit_bins(reference)
    assert (bins.assign(live) == bins.assign(reference)).all()
    ordered = distances.sorted_columns(live.matrix)
    sketch = distances.sketch(distances.sorted_columns(reference.matrix))
    assert distances.of_numbers(ordered, sketch) == pytest.approx(0, abs=1e-5)


def test_large_codes_that_lie_close_together_stay_apart():
    bins = fit_bins(column(1e9 + np.array([0, 1, 3])))
    assert bins.assign(column(1e9 + np.arange(5)))[:, 0].tolist() == [0, 1, NOVEL, 2, NOVEL]
