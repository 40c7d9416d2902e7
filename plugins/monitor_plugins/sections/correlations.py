"""Which features go together, and which have stopped."""

from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Table
from monitor.core.errors import NotApplicable
from monitor.core.rows import Rows
from monitor.core.view import View

DRAWN = 0.2


class Correlations(Section, frozen=True):
    title: ClassVar[str] = "Correlations"

    features: int = Field(12, ge=2, description="How many are shown.")

    def build(self, view: View) -> list[Block]:
        columns, periods = view.top_columns(self.features), view.periods()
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
        first, second = np.triu_indices(len(names), 1)
        change = (tables[-1] - tables[0])[first, second]
        body = [
            [
                names[first[at]],
                names[second[at]],
                *(round(table[first[at], second[at]], 2) for table in tables),
                round(change[at], 2),
            ]
            for at in np.argsort(-np.abs(change), kind="stable")[:6]
        ]
        changed = Table(
            ["feature", "with", *(name for name, _ in periods), "change"], body, "What changed most"
        )
        return blocks + [changed] * (len(periods) > 1)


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
    edges = c.data(
        x=across[first],
        y=up[first],
        x2=across[second],
        y2=up[second],
        r=table[first, second],
        size=np.abs(table[first, second]),
        pair=pairs,
    )
    x, y = (
        c.number("x", None, scale={"domain": [-1.8, 1.8]}, axis=None),
        c.number("y", None, scale={"domain": [-1.3, 1.3]}, axis=None),
    )
    colour = {"condition": {"test": "datum.r > 0", "value": c.ORANGE}, "value": c.BLUE}
    width = c.number(
        "size", None, scale={"domain": [DRAWN, 1], "range": [0.7, 6], "zero": False}, legend=None
    )
    labels = c.data(
        x=across * 1.1,
        y=up * 1.14,
        name=names,
        side=np.select([across > 0.1, across < -0.1], ["left", "right"], "center"),
    )
    return c.layers(
        c.mark(
            "rule",
            edges,
            {"opacity": 0.75},
            x=x,
            y=y,
            x2={"field": "x2"},
            y2={"field": "y2"},
            color=colour,
            strokeWidth=width,
            tooltip={"field": "pair"},
        ),
        c.mark(
            "circle",
            c.data(x=across, y=up),
            {"color": c.INK, "size": 40, "opacity": 1, "tooltip": False},
            x=x,
            y=y,
        ),
        c.mark(
            "text",
            labels,
            {"fontSize": 11, "align": {"expr": "datum.side"}, "limit": 80},
            x=x,
            y=y,
            text={"field": "name"},
            tooltip={"field": "name"},
        ),
        height=240,
    )
