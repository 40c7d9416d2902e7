"""How the groups of a column fare."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Heading, Table
from monitor.core.errors import NotApplicable
from monitor.core.fairness import disparate_impact, equalized_odds, pool
from monitor.core.metrics import decision_metrics
from monitor.core.view import View
from monitor.core.window import pooled

POINTS = 12


class Fairness(Section, frozen=True):
    title: ClassVar[str] = "Fairness"

    favourable: int = Field(1, ge=0, description="Position of the class that people want.")

    def build(self, view: View) -> list[Block]:
        if not view.group_columns:
            raise NotApplicable("Name a protected column in a `fairness` check, or under `segments`.")
        blocks: list[Block] = []
        for column in view.group_columns:
            blocks += [Heading(f"By {column}"), self._groups(view, column)]
            blocks += self._over_time(view, column) if view.series.labels.classes else []
        return blocks

    def _groups(self, view: View, column: str) -> Table:
        windows, classes, body = view.after.windows, view.series.labels.classes, []
        decided, confusion = pool(windows, column, "decided"), pool(windows, column, "confusion")
        for value in sorted({value for window in windows for value in window.groups.get(column, {})}):
            own = [w.groups[column][value] for w in windows if value in w.groups.get(column, {})]
            row = [value, sum(window.rows for window in own), pooled(own, "loss")]
            if classes:
                rates = decision_metrics(confusion[value]) if value in confusion else {}
                row.append(
                    decided[value][self.favourable] / decided[value].sum() if value in decided else None
                )
                row += [rates.get(name) for name in ("accuracy", "fpr", "fnr")]
            body.append(row + ([] if classes else [pooled(own, "mae"), pooled(own, "rmse")]))
        measures = (
            [f"predicted {classes[self.favourable]}", "accuracy", "FPR", "FNR"]
            if classes
            else ["MAE", "RMSE"]
        )
        return Table(["group", "rows", "loss", *measures], body)

    def _over_time(self, view: View, column: str) -> list[Block]:
        windows, blocks = view.after.windows, list[Block]()
        stretches = [
            windows[own[0] : own[-1] + 1]
            for own in np.array_split(np.arange(len(windows)), min(POINTS, len(windows)))
        ]
        measures = (
            (
                disparate_impact,
                "decided",
                "The lowest group's rate over the highest's; 1 is even, and under 0.8 is the usual concern.",
            ),
            (
                equalized_odds,
                "confusion",
                "The widest gap between groups in true or false positive rate; 0 is even.",
            ),
        )
        for measure, stat, meaning in measures:
            gaps = {
                own[0].start: gap
                for own in stretches
                if (gap := measure(pool(own, column, stat), self.favourable))
            }
            whole = measure(pool(windows, column, stat), self.favourable)
            if not (gaps and whole):
                continue
            values = c.data(
                time=[view.trace.clock(start) for start in gaps],
                name="gap",
                **{key: [getattr(gap, key) for gap in gaps.values()] for key in ("value", "low", "high")},
            )
            band = c.mark(
                "area",
                values,
                {"color": c.BLUE, "opacity": 0.15},
                x=c.time(),
                y=c.number("low", whole.name),
                y2={"field": "high"},
            )
            title = f"{whole.name.capitalize()}: {whole.value:.2f} ({whole.low:.2f} to {whole.high:.2f})"
            spec = c.lines(values, c.time(), whole.name, band, height=160, zero=True)
            blocks.append(Chart(title, spec, f"{meaning} The band is a 95% interval.", half=True))
        return blocks
