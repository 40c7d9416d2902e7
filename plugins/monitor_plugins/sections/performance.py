"""Metrics, and the usual curves behind them."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Table, Text
from monitor.core.errors import NotApplicable
from monitor.core.presentation.period import Period
from monitor.core.presentation.view import View
from monitor.core.stats.metrics import roc_counts
from monitor.core.stats.rows import Rows

MAX_CLASSES = 12
EXPECTED = ("loss", "accuracy", "mae")
COUNTED = "Every row counts. Nothing is expected of a period in which an input was broken."


class Performance(Section, frozen=True):
    title = "Performance"

    def build(self, view: View) -> list[Block]:
        measured, now = view.measured, view.after.figures
        compared = [one for one in (view.before, measured) if one.figures.is_measured]
        if not measured.figures.is_measured:
            note = Text(
                f"This needs more labels than the {measured.title} has. {view.caveats}".strip(), note=True
            )
            rows = [[name, now.expected(name)] for name in EXPECTED if now.expected(name) is not None]
            return [note, Table(["metric", "expected without labels"], rows)] if rows else [note]

        figures = [{"loss": one.figures.loss} | one.figures.metrics for one in compared]
        shown = [name for name, value in figures[-1].items() if value is not None and _suits(view, name)]
        rows = [
            [name, *(one[name] for one in figures), now.expected(name) if name in EXPECTED else None]
            for name in shown
        ]
        columns = [
            "metric",
            *(one.heading for one in compared),
            f"expected without labels, {view.after.dates}",
        ]
        width = len(columns) - all(row[-1] is None for row in rows)
        blocks: list[Block] = [
            Table(columns[:width], [row[:width] for row in rows]),
            Text(f"{view.caveats} {COUNTED}".strip(), note=True),
        ]
        with suppress(NotApplicable):
            blocks.append(_calibration(view, [(one.name, one.labelled) for one in compared]))
        if classes := view.series.labels.classes:
            blocks += [_roc(view, compared), _confusion(measured, classes)]
        return blocks


def _suits(view: View, metric: str) -> bool:
    """Errors of a probability are stored too, but few ask for them."""
    return not view.after.classes or metric not in ("r2", "mse", "rmse", "rmsle", "mae")


def _confusion(period: Period, classes: Sequence[str | None]) -> Chart:
    matrix = period.figures.counts.confusion
    shown = np.sort(np.argsort(-matrix.sum(axis=1))[:MAX_CLASSES])
    names = [classes[at] or "other" for at in shown]
    actual = [f"is {name}" for name in names]
    predicted = [f"predicted {name}" for name in names]
    spec = c.matrix(actual, predicted, matrix[np.ix_(shown, shown)], "rows")
    return Chart(f"Confusion matrix, {period.dates}", spec, half=len(names) <= 4)


def _diagonal(low: float, high: float) -> c.Spec:
    style = {"color": c.GREY, "strokeDash": [4, 3], "strokeWidth": 1, "tooltip": False}
    place = {axis: {"field": "at", "type": "quantitative"} for axis in "xy"}
    return c.mark("line", c.data(at=[low, high]), style, **place)


def _calibration(view: View, periods: list[tuple[str, Rows]]) -> Chart:
    parts, means = [], []
    for name, rows in periods:
        score, outcome = view.outcomes(rows)
        tenths = np.array_split(np.argsort(score), 10)
        means += [score[tenth].mean() for tenth in tenths]
        parts.append(c.data(x=means[-10:], value=[outcome[tenth].mean() for tenth in tenths], name=name))
    spec = c.lines(
        c.together(*parts), c.number("x", view.target), "actual", _diagonal(min(means), max(means))
    )
    return Chart(
        "Calibration",
        spec,
        "By decile of the prediction, in a sample. The dashed line is perfect.",
        half=True,
    )


def _roc(view: View, periods: list[Period]) -> Chart:
    parts, grid = [], np.linspace(0, 1, 61) ** 2
    for period in periods:
        name, counts = period.name, period.figures.scores[view.focus if view.of_class else 1]
        hits, false = roc_counts(np.arange(counts.shape[1]), *counts)
        if hits[-1] and false[-1]:
            parts.append(c.data(x=grid, value=np.interp(grid, false / false[-1], hits / hits[-1]), name=name))
    spec = c.lines(
        c.together(*parts), c.number("x", "false positive rate"), "true positive rate", _diagonal(0, 1)
    )
    return Chart(
        f"ROC curve{view.of_class}",
        spec,
        "The further above the dashed line, the better the ranking.",
        half=True,
    )
