"""Missing, unreadable and new values, counted over every row."""

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core.blocks import Block, Table, Text
from monitor.core.presentation import by_time
from monitor.core.presentation.view import View
from monitor.core.stats.tally import FLAWS


class DataQuality(Section, frozen=True):
    title = "Data quality"

    features: int = Field(12, ge=1, description="How many are listed.")

    def build(self, view: View) -> list[Block]:
        now, nothing = view.after.flaws, np.zeros(len(FLAWS))
        usual = {name: view.before.flaws.get(name, nothing) for name in now}
        listed = sorted(
            (name for name in now if now[name].any()), key=lambda name: -np.abs(now[name] - usual[name]).max()
        )
        table: Block = Text("No feature has a missing, unreadable or new value.")
        if listed:
            header = ["feature", f"missing, {view.before.name}", *FLAWS]
            rows = [
                [name, *(f"{part:.2%}" for part in (usual[name][0], *now[name]))]
                for name in listed[: self.features]
            ]
            table = Table(header, rows, "Fractions of rows")

        duplicates, unscored = view.after.figures.tally.part("faulty_rows", 2)
        counts = (
            f"Ids that came more than once: {duplicates:,.0f}. "
            f"Rows that the model could not score: {unscored:,.0f}. "
            f"Labels still waiting for their prediction: {view.status.early_labels:,}."
        )
        return [table, Text(counts), by_time.volume(view)]
