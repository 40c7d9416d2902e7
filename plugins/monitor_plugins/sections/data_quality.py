"""Missing, unreadable and new values, counted over every row."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.bins import MISSING, NOVEL
from monitor.core.blocks import Block, Chart, Table, Text
from monitor.core.view import View
from monitor.core.window import Window


class DataQuality(Section, frozen=True):
    title: ClassVar[str] = "Data quality"

    features: int = Field(12, ge=1, description="How many are listed.")

    def build(self, view: View) -> list[Block]:
        windows, features = view.after.windows, view.series.features
        now, usual = _shares(windows, len(features)), _shares(view.before.windows, len(features))
        worse = np.abs(now - usual).max(axis=0)
        listed = [at for at in np.argsort(-worse, kind="stable") if now[:, at].any()][: self.features]
        rows = [
            [features[at].name, *(f"{share:.2%}" for share in (usual[0, at], *now[:, at]))] for at in listed
        ]
        columns = [
            "feature",
            f"missing, {view.before.name}",
            "missing",
            "new or out of range",
            "text",
            "infinite",
        ]
        duplicates, unscored = (
            sum(w.stats.get(key, 0) for w in windows) for key in ("duplicates", "unscored")
        )
        counts = (
            f"Ids that came more than once: {duplicates:,}. "
            f"Rows that the model could not score: {unscored:,}. "
            f"Labels still waiting for their prediction: {view.status.early_labels:,}."
        )
        trace = view.trace
        volume = c.together(
            c.data(time=trace.times, value=trace.rows, name="predictions"),
            c.data(time=trace.times, value=trace.labelled, name="with a label"),
        )
        return [
            Table(columns, rows, "Shares of rows")
            if rows
            else Text("No feature has a missing, unreadable or new value."),
            Text(counts),
            Chart("Rows", c.lines(volume, c.time(), "rows", height=120, zero=True)),
        ]


def _shares(windows: Sequence[Window], columns: int) -> np.ndarray:
    """(missing, novel, text, infinite) by column."""
    total = np.zeros((4, columns))
    for stats in (window.stats for window in windows):
        text, infinite = stats["unreadable"], stats["infinite"]
        total += [
            stats["counts"][:, MISSING] - text,
            np.maximum(stats["counts"][:, NOVEL] - infinite, 0),
            text,
            infinite,
        ]
    return total / max(sum(window.rows for window in windows), 1)
