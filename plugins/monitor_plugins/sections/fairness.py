"""How the groups of a column fare."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

from pydantic import Field

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Heading, Table
from monitor.core.errors import NotApplicable
from monitor.core.presentation.view import View
from monitor.core.stats.fairness import disparate_impact, equalized_odds
from monitor.core.stats.figures import Figures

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
        if view.segment:
            raise NotApplicable("This compares segments, so choose all of them.")
        blocks: list[Block] = []
        for column in view.group_columns:
            groups = view.after.by_segment(column)
            blocks += [Heading(f"By {column}"), self._groups(view, groups)]
            if view.series.labels.classes:
                blocks += self._over_time(view, groups)
        return blocks

    def _groups(self, view: View, groups: Mapping[str, Figures]) -> Table:
        classes, body = view.series.labels.classes, []
        for value, group in sorted(groups.items()):
            wanted = ("accuracy", "fpr", "fnr") if classes else ("mae", "rmse")
            figures = [group.loss, *(group.metrics[name] for name in wanted)]
            figures = figures if group.is_measured else [None] * len(figures)
            if classes:
                decided = group.counts.decided
                figures.insert(1, decided[self.favourable] / decided.sum() if decided.size else None)
            body.append([value, group.rows, *figures])
        names = (
            [f"predicted {classes[self.favourable]}", "accuracy", "FPR", "FNR"]
            if classes
            else ["MAE", "RMSE"]
        )
        return Table(["group", "rows", "loss", *names], body)

    def _over_time(self, view: View, groups: Mapping[str, Figures]) -> Iterator[Block]:
        starts = sorted({window.start for window in view.after.totals})
        edges = [*starts[:: -(-len(starts) // POINTS)], view.span[1]]
        periods = {
            first: {
                name: replace(one, windows=[w for w in one.windows if first <= w.start < last]).counts
                for name, one in groups.items()
            }
            for first, last in pairwise(edges)
        }
        for measure, meaning in GAPS.items():
            found = {start: measure(counts, self.favourable) for start, counts in periods.items()}
            gaps = {start: gap for start, gap in found.items() if gap}
            whole = measure({name: one.counts for name, one in groups.items()}, self.favourable)
            if not (gaps and whole):
                continue
            figures = {key: [getattr(gap, key) for gap in gaps.values()] for key in ("value", "low", "high")}
            values = c.data(time=list(map(view.trace.clock, gaps)), name="gap", **figures)
            band = c.band(values, c.time(), whole.name, {"color": c.BLUE, "opacity": 0.15}, zero=True)
            title = f"{whole.name.capitalize()}: {whole.value:.2f} ({whole.low:.2f} to {whole.high:.2f})"
            spec = c.lines(values, c.time(), whole.name, band, height=160, zero=True)
            yield Chart(title, spec, f"{meaning} The band is a 95% interval.", half=True)
