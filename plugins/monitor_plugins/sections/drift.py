"""Which inputs moved, ranked by their effect on the output."""

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core.blocks import Block, Chart, Table, Text
from monitor.core.presentation import by_value
from monitor.core.presentation.view import View
from monitor.core.stats import distances
from monitor.core.stats.bins import count_slots
from monitor.core.stats.series import one_number

HEADER = ("feature", "effect on output", "PSI", "Jensen-Shannon", "chi-square (V)", "KS", "Wasserstein")


class Drift(Section, frozen=True):
    title = "Drift"

    features: int = Field(10, ge=1, description="How many are listed.")

    def build(self, view: View) -> list[Block]:
        series, before, after = view.series, view.before.rows, view.after.rows

        def compare(new: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sketch = distances.sketch(distances.sorted_columns(old))
            found = distances.of_numbers(distances.sorted_columns(new), sketch)
            return found, distances.in_std_units(found[:, -1], sketch)

        inputs, standardised = compare(after.inputs.matrix, before.inputs.matrix)
        counts = [count_slots(series.profile.bins.assign(rows.inputs)) for rows in (after, before)]
        inputs[:, :3], inputs[:, 4] = distances.of_counts(*counts), standardised
        inputs[[feature.levels is not None for feature in series.features], 3:] = np.nan
        shap_shift = compare(one_number(after.explained.shap), one_number(before.explained.shap))[0][:, -1]
        shap_shift = shap_shift[series.feature_of_column]
        order = np.argsort(-shap_shift, kind="stable")[: self.features]
        moved, spread = compare(*(view.outcomes(rows)[0][:, None] for rows in (after, before)))
        rows = [[series.features[at].name, shap_shift[at], *inputs[at].round(3)] for at in order]
        rows.append(["(the prediction)", None, *np.r_[moved[0, :4], spread].round(3)])
        note = (
            "Drift alone is no sign of harm. The effect on the output is how far a feature's SHAP values "
            f"moved ({view.output_unit}). A PSI under 0.1 is small; Wasserstein is in standard deviations."
        )
        blocks: list[Block] = [Table(HEADER, rows, f"{view.after.name.title()} against {view.before.name}")]
        blocks.append(Text(note, note=True))
        for at in order[:2]:
            spec = by_value.bars(at, view.periods(), None, "fraction of rows")
            blocks.append(Chart(f"Values of {series.features[at].name}", spec, half=True))
        return blocks
