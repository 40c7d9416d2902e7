"""Metrics, and the usual curves behind them."""

from collections.abc import Sequence

import numpy as np

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Table, Text
from monitor.core.errors import NotApplicable
from monitor.core.presentation.view import Period, View
from monitor.core.stats.label_caveats import caveats
from monitor.core.stats.metrics import Metrics, decision_metrics, roc_counts
from monitor.core.stats.rows import Rows
from monitor.core.stats.window import counts, pooled

MAX_CLASSES = 12
SAMPLED = (
    "AUC, AUCPR, Gini, KS, calibration, R2 and RMSLE come from a sample of each period; "
    "the rest count every row."
)


class Performance(Section, frozen=True):
    title = "Performance"

    def build(self, view: View) -> list[Block]:
        after = view.after
        expected = {name: pooled(after.totals, f"expected_{name}") for name in ("loss", "accuracy", "mae")}
        try:
            periods = view.periods(labelled=True)
        except NotApplicable as reason:
            note = Text(" ".join([str(reason), *caveats(after.totals)]), note=True)
            rows = [[name, value] for name, value in expected.items() if value is not None]
            return [note, Table(["metric", "expected without labels"], rows)] if rows else [note]

        compared = [view.before, after][-len(periods) :]
        figures = [_metrics(view, period) for period in compared]
        rows = [[name, *(metrics[name] for metrics in figures), expected.get(name)] for name in figures[-1]]
        blocks: list[Block] = [
            Table(["metric", *(period.name for period in compared), "expected without labels"], rows),
            Text(" ".join([*caveats(after.totals), SAMPLED]), note=True),
            _calibration(view, periods),
        ]
        if classes := view.series.labels.classes:
            blocks += [_roc(view, periods), _confusion(after, classes)]
        return blocks


def _confusion(period: Period, classes: Sequence[str | None]) -> Chart:
    matrix = counts(period.windows).confusion
    shown = np.sort(np.argsort(-matrix.sum(axis=1))[:MAX_CLASSES])
    names = [classes[at] or "other" for at in shown]
    actual = [f"is {name}" for name in names]
    predicted = [f"predicted {name}" for name in names]
    spec = c.matrix(actual, predicted, matrix[np.ix_(shown, shown)], "rows")
    return Chart(f"Confusion matrix, {period.name}", spec, half=len(names) <= 4)


def _metrics(view: View, period: Period) -> Metrics:
    """Of the period as a whole: a mean of each window's AUC or FPR would be another thing."""
    rows, loss = period.labelled, view.series.baseline.loss
    found = view.metrics(loss.prediction(rows.explained.output), rows)
    exact = {name: pooled(period.totals, name) for name in ("loss", "log_loss", "mse", "mae")}
    exact["rmse"] = exact["mse"] and exact["mse"] ** 0.5
    if (matrix := counts(period.windows).confusion).size:
        exact |= decision_metrics(matrix)
    return {"loss": exact["loss"]} | {name: exact.get(name, value) for name, value in found.items()}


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
    return Chart("Calibration", spec, "By decile of the prediction. The dashed line is perfect.", half=True)


def _roc(view: View, periods: list[tuple[str, Rows]]) -> Chart:
    parts, grid = [], np.linspace(0, 1, 61) ** 2
    for name, rows in periods:
        score, outcome = view.outcomes(rows)
        hits, false = roc_counts(score, outcome, 1 - outcome)
        if hits[-1] and false[-1]:
            parts.append(c.data(x=grid, value=np.interp(grid, false / false[-1], hits / hits[-1]), name=name))
    spec = c.lines(
        c.together(*parts), c.number("x", "false positive rate"), "true positive rate", _diagonal(0, 1)
    )
    return Chart("ROC curve", spec, "The further above the dashed line, the better the ranking.", half=True)
