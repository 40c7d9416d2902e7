"""Every figure of a period, from all of its rows. Pages and reports take theirs from here alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.core.stats import metrics as m
from monitor.core.stats.tally import Tally, add_up
from monitor.core.stats.tallying import score_bins
from monitor.core.stats.window import Counts, Window, pooled, pooled_metrics

# With fewer, a figure is too unsure to be compared with another.
MIN_LABELS = 50


@dataclass(frozen=True)
class Figures:
    windows: Sequence[Window]  # of any versions; they need no `stats`
    classes: int  # 0 for a regression

    @property
    def rows(self) -> int:
        return sum(window.rows for window in self.windows)

    @property
    def labelled(self) -> int:
        return sum(window.labelled for window in self.windows)

    @property
    def is_measured(self) -> bool:
        return self.labelled >= MIN_LABELS

    @cached_property
    def loss(self) -> float | None:
        return pooled(self.windows, "loss")

    @cached_property
    def tally(self) -> Tally:
        return add_up([window.tally for window in self.windows])

    @property
    def loss_error(self) -> float:
        """The standard error of the loss."""
        squares = self.tally.part("loss_squares", 1)[0] / self.tally.label_weight
        return float(np.sqrt(max(squares - (self.loss or 0) ** 2, 0) / self.labelled))

    @cached_property
    def counts(self) -> Counts:
        k = self.classes
        parts = self.tally.part("decided", k), self.tally.part("confusion", k, k)
        return Counts(*(part if part.any() else np.zeros(0) for part in parts))

    @cached_property
    def scores(self) -> np.ndarray:
        """(classes, 2, bins): the weight of each class, and of the others, by its score."""
        return self.tally.part("scores", self.classes, 2, score_bins(self.classes))

    def expected(self, name: str) -> float | None:
        """None unless every window has an estimate."""
        known = all(f"expected_{name}" in window.metrics for window in self.windows if window.tally.weight)
        return pooled(self.windows, f"expected_{name}") if known else None

    @cached_property
    def metrics(self) -> m.Metrics:
        """Windows that 0.1.0 wrote and pruned have no scores, so AUC, R2 and their like are then means."""
        found = pooled_metrics(self.windows, m.METRICS)
        if not self.labelled:
            return found
        if found["mse"] is not None:
            found |= self._of_errors(found["mse"])
        if self.classes:
            found |= m.decision_metrics(self.counts.confusion) | self._of_scores()
        return found

    def _of_errors(self, mse: float) -> m.Metrics:
        labelled = [window for window in self.windows if window.labelled]
        logs = np.array([window.metrics.get("rmsle") for window in labelled], float)
        weights = [window.tally.label_weight for window in labelled]
        found = {"rmse": mse**0.5, "rmsle": np.average(logs**2, weights=weights) ** 0.5}
        weight, total, squares = self.tally.part("labels", 3)
        if np.isclose(weight, self.tally.label_weight):
            spread = squares / weight - (total / weight) ** 2
            found["r2"] = 1 - mse / spread if spread > 1e-14 * squares / weight else np.nan
        return m.finite(found)

    def _of_scores(self) -> m.Metrics:
        judged, weight = m.judged_classes(self.counts.confusion.sum(axis=1)), self.tally.label_weight
        if not np.isclose(self.scores[judged[0]].sum(), weight):
            return {}
        ranks, gaps = np.arange(self.scores.shape[2]), self.tally.part("calibration", self.classes, 10)
        return m.score_metrics([(ranks, *self.scores[k], gaps[k]) for k in judged])
