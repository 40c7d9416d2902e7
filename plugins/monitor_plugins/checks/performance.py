"""Limits on performance metrics, and lasting changes in them."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from pydantic import Field

from monitor.contracts import Check
from monitor.core.blocks import show
from monitor.core.detection.level_shifts import LevelShifts
from monitor.core.detection.noise import Track
from monitor.core.history import History, gather
from monitor.core.incidents import Finding
from monitor.core.stats.label_caveats import UNFAIR, is_unfair
from monitor.core.stats.metrics import HIGHER_IS_BETTER, MetricName
from monitor.core.stats.window import Window


class Performance(Check, frozen=True):
    """A broken limit is critical. A change is a warning, unless a page already explains it."""

    min: dict[MetricName, float] = Field({}, description="Lowest acceptable value, by metric.")
    max: dict[MetricName, float] = Field({}, description="Highest acceptable value, by metric.")
    windows: int = Field(2, ge=1, description="Windows in a row that must break a limit.")
    watch: list[MetricName] | None = Field(None, description="Default: AUC, or else RMSE.")
    min_change: float = Field(0.05, gt=0, description="Least change, as a fraction of the usual value.")

    def can_page(self) -> bool:
        return bool(self.min or self.max)

    def evaluate(self, history: History) -> list[Finding]:
        limits = [(name, limit, -1) for name, limit in self.min.items()]
        limits += [(name, limit, 1) for name, limit in self.max.items()]
        return [found for limit in limits for found in self._limit(history, *limit)] + self._changes(history)

    def _limit(self, history: History, metric: str, limit: float, side: int) -> list[Finding]:
        word = "above" if side > 0 else "below"
        key = f"{metric} {word}"
        windows = [w for w in history.usable(labels=True) if w.metrics.get(metric) is not None]
        broken = side * (gather(windows, lambda window: window.metrics[metric]) - limit) > 0

        def describe(onset: datetime) -> Finding:
            value, since = windows[-1].metrics[metric], history.windowing.show(onset)
            summary = f"{metric} is {value:.4g}, {word} its limit of {limit:g} since {since}."
            summary += _caveat(windows[-self.windows :])
            return Finding(key, "critical", summary, onset, evidence={"value": value, "limit": limit})

        return history.follow(key, windows, broken, describe, self.windows, self.windows)

    def _changes(self, history: History) -> list[Finding]:
        watched = self.watch or history.model.baseline.loss.headline_metrics[:1]
        shifts = LevelShifts(history, labels=True)
        signs = np.array([-1 if name in HIGHER_IS_BETTER else 1 for name in watched])
        values = signs * gather(shifts.windows, lambda w: [w.metrics.get(name) for name in watched])
        track = Track(values, np.zeros_like(values), gather(shifts.windows, lambda w: w.labelled))
        findings = []
        for shift in shifts.find(
            track, watched, lambda before, after: after - before > self.min_change * np.abs(before)
        ):
            before, after = signs[shift.index] * shift.before, signs[shift.index] * shift.after
            since = history.windowing.show(shift.onset)
            summary = f"{shift.key} went from {show(before)} to {show(after)} since {since}."
            findings.append(shift.finding("warning", summary + _caveat(shifts.windows)))
        return findings


def _caveat(windows: Sequence[Window]) -> str:
    return f" {UNFAIR}" * is_unfair(windows)
