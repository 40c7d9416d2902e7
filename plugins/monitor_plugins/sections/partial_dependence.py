"""What the model predicts when one or two features are set by hand."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart
from monitor.core.presentation.view import View
from monitor_plugins.sections.probing import grid_of, ice, some

ROWS = 400


class PartialDependence(Section, frozen=True):
    title = "Partial dependence"

    features: int = Field(3, ge=1, description="How many are shown.")
    row: str | int | None = Field(None, description="The id of a row whose own curve is drawn.")

    def build(self, view: View) -> list[Block]:
        view = view if self.row is None else replace(view, chosen_row=view.load_row(str(self.row)))
        columns = [
            at for at in view.top_columns(self.features) if len(grid_of(view.after.rows.inputs, at)[0])
        ]
        blocks = [chart for column in columns for chart in _one_feature(view, column)]
        return blocks + ([_two_features(view, *columns[:2])] if len(columns) > 1 else [])


def _one_feature(view: View, column: int) -> list[Block]:
    feature = view.series.features[column]
    grid, names = grid_of(view.after.rows.inputs, column)
    if feature.levels is None:
        axis = _Axis(grid, grid, c.number("x", feature.name))
    else:
        axis = _Axis(grid, names, c.category("x", feature.name))
    return [_average(view, column, axis), _single_rows(view, column, axis)]


class _Axis(NamedTuple):
    grid: np.ndarray  # as the model takes them
    points: Any  # as people read them
    x: c.Spec


def _average(view: View, column: int, axis: _Axis) -> Chart:
    grid, points, x = axis
    feature = view.series.features[column]
    numeric, values = feature.levels is None, view.after.rows.inputs.matrix[:, column]
    gaps = np.abs(values[np.isfinite(values), None] - grid)
    counts = np.bincount(gaps.argmin(axis=1)[(gaps.min(axis=1) == 0) | numeric], minlength=len(grid))
    curves = {name: ice(view, some(rows, ROWS).inputs, column, grid) for name, rows in view.periods()}
    means = c.together(
        *(c.data(x=points, value=curve.mean(axis=1), name=name) for name, curve in curves.items())
    )
    low, high = np.quantile(curves[view.after.name], [0.1, 0.9], axis=1)
    now = c.data(x=points, low=low, high=high, value=curves[view.after.name].mean(axis=1), rows=counts)

    style = {"color": c.GREY, "opacity": 0.18} | ({} if numeric else {"size": 14})
    band = c.band(now, x, view.target, style, "area" if numeric else "bar")
    size = c.number("rows", None, scale={"range": [8, 150]}, legend=None)
    dots = c.mark("circle", now, {"color": c.INK}, x=x, y=c.number("value", view.target), size=size)
    caption = "The band holds 80% of rows; larger dots have more rows near them."
    return Chart(
        f"Average response to {feature.name}", c.lines(means, x, view.target, band, dots), caption, half=True
    )


def _single_rows(view: View, column: int, axis: _Axis) -> Chart:
    grid, points, x = axis
    rows = view.after.rows
    order = np.argsort(rows.explained.output[:, view.focus])
    deciles = ice(view, rows.inputs[order[(np.arange(1, 10) * len(order)) // 10]], column, grid)
    each = c.together(*(c.data(x=points, value=curve, decile=at) for at, curve in enumerate(deciles.T, 1)))
    y = c.number("value", view.target)
    legend = {"gradientThickness": 8, "gradientLength": 120}
    colour = c.number(
        "decile", "decile of the prediction", scale={"range": ["#a8d2ec", "#003f63"]}, legend=legend
    )
    parts = [c.mark("line", each, {"strokeWidth": 1.3}, x=x, y=y, color=colour, detail={"field": "decile"})]
    caption = "Curves that are not parallel mean interactions."
    if view.chosen_row:
        chosen = c.data(x=points, value=ice(view, view.chosen_row.inputs, column, grid)[:, 0])
        parts.append(c.mark("line", chosen, {"color": c.ORANGE, "strokeWidth": 3}, x=x, y=y))
        caption += " Orange is the chosen row."
    title = f"Single rows' response to {view.series.features[column].name}"
    return Chart(title, c.layers(*parts), caption, half=True)


def _two_features(view: View, first: int, second: int) -> Chart:
    inputs, features = some(view.after.rows, ROWS // 2).inputs, view.series.features
    (across, across_names), (down, down_names) = (grid_of(inputs, first, 8), grid_of(inputs, second, 8))
    table = np.array(
        [ice(view, inputs.with_column(second, value), first, across).mean(axis=1) for value in down]
    )
    spec = c.matrix(down_names, across_names, table, view.target)
    for layer in spec["layer"]:
        layer["encoding"] |= {
            "x": c.category("column", features[first].name, axis={"labelAngle": 0}),
            "y": c.category("row", features[second].name),
        }
    title = f"Mean {view.target} by {features[first].name} and {features[second].name}"
    return Chart(title, spec, "Some of these combinations may never occur in real rows.")
