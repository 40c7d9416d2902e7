"""How a feature's effect follows its value, and what else changes that effect."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart
from monitor.core.presentation.by_value import groups_of
from monitor.core.presentation.view import View
from monitor.core.stats.bins import SLOTS
from monitor.core.stats.rows import Rows

DOTS = 400
CANDIDATES = 30


class Dependence(Section, frozen=True):
    title = "Dependence"

    features: int = Field(3, ge=1, description="How many are shown.")

    def build(self, view: View) -> list[Block]:
        periods = view.periods()
        blocks: list[Block] = []
        for column in view.top_columns(self.features):
            partner = strongest_interaction(view, periods[-1][1], column)
            blocks += _charts(view, periods, column, partner)
        return blocks


def strongest_interaction(view: View, rows: Rows, column: int) -> int:
    """The column that best explains how the effect varies among rows with the same value."""
    slots = view.series.profile.bins.assign(rows.inputs).astype(int)
    effect = rows.explained.shap[:, view.series.feature_of_column[column], view.focus]

    def explained(cells: np.ndarray) -> float:
        """Sum of squares between cells, less what as many cells would explain by chance."""
        counts, sums = np.bincount(cells), np.bincount(cells, effect)
        between = (sums**2 / np.maximum(counts, 1)).sum()
        used = np.count_nonzero(counts)
        return float(
            between - used * ((effect.astype(float) ** 2).sum() - between) / max(len(cells) - used, 1)
        )

    others = [other for other in view.top_columns(CANDIDATES) if other != column] or [column]
    return max(others, key=lambda other: explained(slots[:, column] * SLOTS + slots[:, other]))


def _charts(view: View, periods: list[tuple[str, Rows]], column: int, partner: int) -> Iterator[Block]:
    features, rng = view.series.features, np.random.default_rng(0)
    samples = [rows[rng.permutation(len(rows))[:DOTS]] for _, rows in periods]
    effects = [rows.explained.shap[:, view.series.feature_of_column[column], view.focus] for rows in samples]

    def shown(at: int, most: int) -> tuple[list[np.ndarray], c.Spec]:
        """Each sample's values, and an encoding whose scale all periods share."""
        if features[at].levels is not None:
            names, places = groups_of([rows.inputs for rows in samples], at, most)
            used = [names[place] for place in np.unique(np.concatenate(places))]
            encoding = c.category("", features[at].name, scale={"domain": used})
            return [np.array(names)[place] for place in places], encoding
        values = [rows.inputs.matrix[:, at] for rows in samples]
        known = np.concatenate([numbers[np.isfinite(numbers)] for numbers in values])
        domain = np.quantile(known, [0.002, 0.998]).tolist() if len(known) else [0, 1]
        return values, c.number("", features[at].name, scale={"domain": domain, "clamp": True, "zero": False})

    (xs, x), (colours, colour) = shown(column, 10), shown(partner, 3)
    if colour["type"] == "quantitative":
        colour["scale"] |= {"range": [c.BLUE, c.ORANGE], "interpolate": "rgb"}
        colour["legend"] = {"gradientThickness": 8, "gradientLength": 120}
    pooled = np.concatenate(effects)
    unit = f"SHAP value ({view.output_unit})"
    encoding = {
        "x": x | {"field": "value"},
        "y": c.number("effect", unit, scale={"domain": [float(pooled.min()), float(pooled.max())]}),
        "color": colour | {"field": "partner"},
    }
    if x["type"] == "nominal":
        encoding["xOffset"] = c.number("jitter", None, scale={"domain": [-0.3, 1.3]})
    caption = (
        f"Coloured by {features[partner].name}, its strongest interaction: "
        "colours that separate mean that the effect depends on both."
    )
    for (name, _), values, effect, shade in zip(periods, xs, effects, colours, strict=True):
        dots = c.data(value=values, effect=effect, partner=shade, jitter=rng.random(len(effect)).round(2))
        spec = c.layers(c.mark("circle", dots, {"size": 16, "invalid": "filter"}, **encoding))
        yield Chart(f"{features[column].name}, {name}", spec, caption, half=True)
