"""Missing, unreadable and new values, counted over every row."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core.blocks import Block, Table, Text
from monitor.core.presentation import by_time
from monitor.core.presentation.view import View
from monitor.core.stats.bins import MISSING, NOVEL
from monitor.core.stats.window import Window

KINDS = ("missing", "new or out of range", "text", "infinite")


class DataQuality(Section, frozen=True):
    title = "Data quality"

    features: int = Field(12, ge=1, description="How many are listed.")

    def build(self, view: View) -> list[Block]:
        windows, features = view.after.windows, view.series.features
        now = _fractions(windows, len(features))
        usual = _fractions(view.before.windows, len(features))
        worse = np.abs(now - usual).max(axis=0)
        listed = [at for at in np.argsort(-worse, kind="stable") if now[:, at].any()][: self.features]
        table: Block = Text("No feature has a missing, unreadable or new value.")
        if listed:
            header = ["feature", f"missing, {view.before.name}", *KINDS]
            rows = [[features[at].name, *(f"{s:.2%}" for s in (usual[0, at], *now[:, at]))] for at in listed]
            table = Table(header, rows, "Fractions of rows")

        counts = (
            f"Ids that came more than once: {sum(w.stats.duplicates for w in windows):,}. "
            f"Rows that the model could not score: {sum(w.stats.unscored for w in windows):,}. "
            f"Labels still waiting for their prediction: {view.status.early_labels:,}."
        )
        return [table, Text(counts), by_time.volume(view)]


def _fractions(windows: Sequence[Window], columns: int) -> np.ndarray:
    """(KINDS, columns)."""
    total = np.zeros((4, columns))
    for stats in (window.stats.inputs for window in windows):
        novel = np.maximum(stats.counts[:, NOVEL] - stats.infinite, 0)
        total += [stats.counts[:, MISSING] - stats.unreadable, novel, stats.unreadable, stats.infinite]
    return total / max(sum(window.rows for window in windows), 1)
