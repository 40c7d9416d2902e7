"""Which features the output and the loss rest on."""

import numpy as np
from pydantic import Field
from scipy.stats import rankdata

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Text
from monitor.core.data.samples import shuffled
from monitor.core.errors import NotApplicable
from monitor.core.presentation.view import View
from monitor.core.stats.rows import Rows

DOTS = 250


class ShapSummary(Section, frozen=True):
    title = "SHAP summary"

    features: int = Field(10, ge=1, description="How many are shown.")

    def build(self, view: View) -> list[Block]:
        periods = view.periods()
        effects = [rows.explained.shap[..., view.focus] for _, rows in periods]
        blocks = self._pair(view, "output", view.output_unit, periods, effects)
        try:
            periods = view.periods(labelled=True)
        except NotApplicable as reason:
            return [*blocks, Text(str(reason), note=True)]
        return blocks + self._pair(
            view, "loss", "loss contribution", periods, [view.contributions(rows) for _, rows in periods]
        )

    def _pair(
        self, view: View, subject: str, unit: str, periods: list[tuple[str, Rows]], values: list[np.ndarray]
    ) -> list[Block]:
        sizes = [np.abs(matrix).mean(axis=0) for matrix in values]
        order = np.argsort(-sizes[-1], kind="stable")[: self.features]
        names, rows = [view.series.names[at] for at in order], periods[-1][1]
        bars = c.bars(
            names, unit, **{name: size[order] for (name, _), size in zip(periods, sizes, strict=True)}
        )
        some = shuffled(len(rows), DOTS)
        dots = []
        for name, at in zip(names, order, strict=True):
            effect, columns = values[-1][some, at], np.flatnonzero(view.series.feature_of_column == at)
            level = np.full(len(effect), np.nan)
            if len(columns) == 1 and view.series.features[columns[0]].levels is None:
                level = rankdata(rows.inputs.matrix[some, columns[0]], nan_policy="omit") / len(effect)
            dots.append(
                c.data(feature=name, value=effect, spread=_swarm(effect), level=np.nan_to_num(level, nan=-1))
            )
        scale = {"domain": [0, 1], "range": [c.BLUE, c.ORANGE], "interpolate": "rgb"}
        colour = c.number("level", None, scale=scale, legend=None) | {
            "condition": {"test": "datum.level < 0", "value": c.GREY}
        }
        offset = c.number("spread", None, scale={"domain": [-1.2, 1.2]})
        place = {"x": c.number("value", unit), "y": c.category("feature"), "yOffset": offset}
        swarm = c.mark("circle", c.together(*dots), {"size": 9, "tooltip": False}, **place, color=colour)
        spec = c.layers(c.zero_line("x"), swarm, height=bars["height"] + 24)
        caption = "One dot per row. Orange: a high value of the feature; blue: low; grey: a category."
        return [
            Chart(f"Mean absolute effect on the {subject}", bars, "Longer bars matter more.", half=True),
            Chart(f"Each row's effect on the {subject}", spec, caption, half=True),
        ]


def _swarm(values: np.ndarray) -> np.ndarray:
    """Offsets from -1 to 1 that widen where values crowd."""
    counts, edges = np.histogram(values.astype(float), 40)
    crowd = counts[np.clip(np.searchsorted(edges, values) - 1, 0, 39)] / counts.max()
    return (crowd * np.random.default_rng(0).uniform(-1, 1, len(values))).round(2)
