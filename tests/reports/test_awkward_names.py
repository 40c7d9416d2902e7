"""Any name can be drawn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from monitor import analyze
from monitor.config.registry import installed
from monitor.core import charts
from monitor.core.blocks import Chart
from monitor.reports.drawing import picture

NAME = "CPU\\user time"


@pytest.mark.parametrize("name", [NAME, "ends in \\", 'a\\"b', "two\nlines", "a\u2028b"])
def test_a_title_is_drawn_as_it_is_written(name):
    assert f">{name}<" in picture(Chart("", charts.bars(["a"], name, size=[1.0])), "svg").decode()


def test_every_section_draws_a_feature_with_a_backslash():
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame(rng.normal(size=(1500, 2)), columns=[NAME, "\\x"])
    label = inputs.sum(axis=1) + inputs.prod(axis=1)
    rows = inputs.assign(label=label, timestamp=pd.date_range("2024-01-01", periods=1500, freq="15min"))
    fitted = HistGradientBoostingRegressor(max_iter=10).fit(inputs, label)
    shown = analyze(fitted, rows[:500], rows[500:], background_rows=30).show(*installed("sections"))
    named = [block for block in shown.blocks if isinstance(block, Chart) and "CPU" in str(block.spec)]
    assert len(named) > 6
    assert [chart.title for chart in named if not picture(chart, "svg")] == []
