"""How the groups of a column fare."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Heading, Table
from monitor.core.errors import NotApplicable
from monitor.core.presentation.view import View
from monitor.core.stats.fairness import disparate_impact, equalized_odds, pool
from monitor.core.stats.metrics import decision_metrics
from monitor.core.stats.window import of_group, pooled

POINTS = 12
GAPS = {
    disparate_impact: "The lowest group's rate over the highest's; 1 is even, "
    "and under 0.8 is the usual concern.",
    equalized_odds: "The widest gap between groups in true or false positive rate; 0 is even.",
}


class Fairness(Section, frozen=True):
    title = "Fairness"

    favourable: int = Field(1, ge=0, description="Position of the class that people want.")

    def build(self, view: View) -> list[Block]:
        if not view.group_columns:
            raise NotApplicable("Name a protected column in a `fairness` check, or under `segments`.")
        blocks: list[Block] = []
        for column in view.group_columns:
            blocks += [Heading(f"By {column}"), self._groups(view, column)]
            if view.series.labels.classes:
                blocks += self._over_time(view, column)
        return blocks

    def _groups(self, view: View, column: str) -> Table:
        windows, classes = view.after.windows, view.series.labels.classes
        body = []
        for value, (decided, confusion) in sorted(pool(windows, column).items()):
            group = of_group(windows, column, value)
            figures = [pooled(group, "mae"), pooled(group, "rmse")]
            if classes:
                favoured = decided[self.favourable] / decided.sum() if decided.size else None
                rates = decision_metrics(confusion) if confusion.size else {}
                figures = [favoured, *map(rates.get, ("accuracy", "fpr", "fnr"))]
            body.append([value, sum(window.rows for window in group), pooled(group, "loss"), *figures])
        names = (
            [f"predicted {classes[self.favourable]}", "accuracy", "FPR", "FNR"]
            if classes
            else ["MAE", "RMSE"]
        )
        return Table(["group", "rows", "loss", *names], body)

    def _over_time(self, view: View, column: str) -> Iterator[Block]:
        windows = view.after.windows
        parts = np.array_split(np.arange(len(windows)), min(POINTS, len(windows)))
        periods = [windows[part[0] : part[-1] + 1] for part in parts]
        for measure, meaning in GAPS.items():
            found = {period[0].start: measure(pool(period, column), self.favourable) for period in periods}
            gaps = {start: gap for start, gap in found.items() if gap}
            whole = measure(pool(windows, column), self.favourable)
            if not (gaps and whole):
                continue
            figures = {key: [getattr(gap, key) for gap in gaps.values()] for key in ("value", "low", "high")}
            values = c.data(time=list(map(view.trace.clock, gaps)), name="gap", **figures)
            band = c.band(values, c.time(), whole.name, {"color": c.BLUE, "opacity": 0.15})
            title = f"{whole.name.capitalize()}: {whole.value:.2f} ({whole.low:.2f} to {whole.high:.2f})"
            spec = c.lines(values, c.time(), whole.name, band, height=160, zero=True)
            yield Chart(title, spec, f"{meaning} The band is a 95% interval.", half=True)
