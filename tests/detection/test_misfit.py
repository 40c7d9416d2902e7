"""Errors by value, when nothing has changed."""

import numpy as np
import pytest

from monitor.core.stats.bins import SLOTS
from monitor.core.stats.misfit import misfit, of_a_sample, recurring, usual_errors


@pytest.mark.parametrize("reference_rows", [5000, 20_000])
def test_large_windows_repeat_the_references_sampling_error_and_no_more(reference_rows):
    rng, rows = np.random.default_rng(0), 50_000

    def draw(count):
        return rng.integers(SLOTS, size=(count, 20), dtype=np.uint8), rng.normal(size=count)

    usual = usual_errors(*draw(reference_rows))
    misfits = np.array([misfit(*draw(rows), usual) for _ in range(8)], float)
    by_row = recurring(misfits)[1:].mean(axis=0) / np.sqrt(rows)
    assert of_a_sample(reference_rows) / 2 < np.median(by_row) < by_row.max() < of_a_sample(reference_rows)
