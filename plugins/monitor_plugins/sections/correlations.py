"""Which features go together, and which have stopped."""

from itertools import combinations

import numpy as np
import pandas as pd
from pydantic import Field

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Table
from monitor.core.errors import NotApplicable
from monitor.core.presentation.view import View
from monitor.core.stats.rows import Rows

DRAWN = 0.2


class Correlations(Section, frozen=True):
    title = "Correlations"

    features: int = Field(12, ge=2, description="How many are shown.")

    def build(self, view: View) -> list[Block]:
        columns = view.top_columns(self.features)
        periods = view.periods()
        if len(columns) < 2:
            raise NotApplicable("The model has only one feature.")
        names = [view.series.features[at].name for at in columns]
        tables = [_spearman(view, rows, columns) for _, rows in periods]
        caption = (
            f"Rank correlations of {DRAWN:g} or more: blue is negative, thick is strong. "
            "A category stands for its effect on the output."
        )
        blocks: list[Block] = [
            Chart(name.title(), _graph(names, table), caption, half=True)
            for (name, _), table in zip(periods, tables, strict=True)
        ]
        if len(periods) == 1:
            return blocks
        before, after = tables
        pairs = sorted(combinations(range(len(names)), 2), key=lambda pair: -abs(after[pair] - before[pair]))
        body = [
            [names[a], names[b], *np.round([before[a, b], after[a, b], after[a, b] - before[a, b]], 2)]
            for a, b in pairs[:6]
        ]
        header = ["feature", "with", *(name for name, _ in periods), "change"]
        return [*blocks, Table(header, body, "What changed most")]


def _spearman(view: View, rows: Rows, columns: list[int]) -> np.ndarray:
    series, shap = view.series, rows.explained.shap[..., view.focus]
    numbers = [
        rows.inputs.matrix[:, at]
        if series.features[at].levels is None
        else _mean_by(rows.inputs.matrix[:, at], shap[:, series.feature_of_column[at]])
        for at in columns
    ]
    return pd.DataFrame(np.transpose(numbers)).corr("spearman").fillna(0).to_numpy()


def _mean_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return pd.Series(values).groupby(codes).transform("mean").to_numpy()


def _graph(names: list[str], table: np.ndarray) -> c.Spec:
    angle = 2 * np.pi * np.arange(len(names)) / len(names)
    across, up = np.sin(angle), np.cos(angle)
    first, second = np.nonzero(np.triu(np.abs(table) >= DRAWN, 1))
    pairs = [f"{names[a]}, {names[b]}: {table[a, b]:.2f}" for a, b in zip(first, second, strict=True)]
    strength = table[first, second]
    ends = {"x": across[first], "y": up[first], "x2": across[second], "y2": up[second]}
    edges = c.data(**ends, r=strength, size=np.abs(strength), pair=pairs)
    side = np.select([across > 0.1, across < -0.1], ["left", "right"], "center")
    labels = c.data(x=across * 1.1, y=up * 1.14, name=names, side=side)

    place = {
        "x": c.number("x", None, scale={"domain": [-1.8, 1.8]}, axis=None),
        "y": c.number("y", None, scale={"domain": [-1.3, 1.3]}, axis=None),
    }
    width = {"domain": [DRAWN, 1], "range": [0.7, 6], "zero": False}
    stroke = {
        "x2": {"field": "x2"},
        "y2": {"field": "y2"},
        "color": {"condition": {"test": "datum.r > 0", "value": c.ORANGE}, "value": c.BLUE},
        "strokeWidth": c.number("size", None, scale=width, legend=None),
    }
    dot = {"color": c.INK, "size": 40, "opacity": 1, "tooltip": False}
    text = {"fontSize": 11, "align": {"expr": "datum.side"}, "limit": 80}
    return c.layers(
        c.mark("rule", edges, {"opacity": 0.75}, **place, **stroke, tooltip={"field": "pair"}),
        c.mark("circle", c.data(x=across, y=up), dot, **place),
        c.mark("text", labels, text, **place, text={"field": "name"}, tooltip={"field": "name"}),
        height=240,
    )
