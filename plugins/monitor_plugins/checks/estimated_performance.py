"""What the loss should be, before labels say what it is."""

import numpy as np
from pydantic import Field

from monitor.contracts import Check
from monitor.core.blocks import show
from monitor.core.detection.level_shifts import LevelShifts
from monitor.core.detection.noise import Track
from monitor.core.errors import NoVerdict
from monitor.core.history import History, big_enough, gather
from monitor.core.incidents import Finding


class EstimatedPerformance(Check, frozen=True):
    """Notes a rise in the expected loss, and real labels that disagree with the estimate."""

    runs_on = "both"

    min_change: float = Field(0.1, gt=0, description="Least change, as a fraction of the usual loss.")

    def evaluate(self, history: History) -> list[Finding]:
        if history.windows[-1].metrics.get("expected_loss") is None:
            raise NoVerdict("the reference has no labels to estimate from")
        shifts = LevelShifts(history, labels=False)
        windows = shifts.windows
        expected = gather(windows, lambda window: window.metrics.get("expected_loss"))
        # Only windows whose labels are mostly in, since the first to come are a biased sample.
        most = 0.8 * max(window.labelled / window.rows for window in history.windows)
        actual = gather(
            windows, lambda w: w.loss if big_enough(w, True) and w.labelled >= most * w.rows else None
        )
        values = np.c_[expected, actual - expected]
        track = Track(values, np.zeros_like(values), gather(windows, lambda window: window.rows))
        least = self.min_change * np.nanmedian(expected)
        findings = []
        for shift in shifts.find(track, ["estimate", "disagreement"], lambda old, new: new - old > least):
            since = history.windowing.show(shift.onset)
            summary = (
                f"The expected loss went from {show(shift.before)} to {show(shift.after)} since {since}: "
                "the model is seeing rows that it is less sure of."
                if shift.key == "estimate"
                else f"Since {since} the labels show a loss {show(shift.after)} above the estimate. "
                "Do not rely on estimated metrics until that is explained."
            )
            findings.append(shift.finding("info", summary))
        return findings
