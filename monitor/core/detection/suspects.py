"""Weighs the evidence against each feature, for every recent stretch of windows.

Arrays here are (lengths of the stretch, features), or by input column where they say so.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from monitor.core.detection.episodes import Timeline, find_onset
from monitor.core.detection.evidence import Evidence, Signal
from monitor.core.detection.noise import LENGTHS, MIN_BASELINE
from monitor.core.detection.signals import DAMAGE, PLAIN, damage_size

# The score of harm that is still needed when the inputs are plainly damaged.
HARM_WITH_DAMAGE = 1.7
# And when they have been so for two windows only, or from the very start.
HARM_WITH_DOUBTFUL_DAMAGE = 3.0
# Damage that was there from the first live window must be this many times larger to count.
FROM_THE_START = 3
# Damage counts from somewhat below the bar, since harm must come with it. Misdirection or misfit alone
# must pass the bar by a little, since each is another chance of a false alarm.
DAMAGE_BELOW_BAR, MISLED_ABOVE_BAR, MISFIT_ABOVE_BAR = 1.3, 0.3, 1.0
# A score that says little alone, but is enough to back another.
TELLING = 3
# When predictions are off as a whole, a feature is blamed only if it has this part of the rise in loss.
MOST_OF_THE_RISE = 0.7
FIRST = 1000  # a rank above any feature's


@dataclass(frozen=True)
class Suspect:
    feature: int | None  # None: the loss rose, and no feature accounts for it
    onset: int  # position in the timeline
    rank: float
    signals: list[Signal]

    @property
    def damaged(self) -> bool:
        return any(signal.kind in DAMAGE for signal in self.signals)


def find_suspects(evidence: Evidence, threshold: float, min_loss_change: float) -> list[Suspect]:
    """Those that pass the bar, most likely first."""
    lengths = _lengths(evidence.timeline)
    if not len(lengths):
        return []
    weighing = _Weighing(evidence, lengths, threshold, min_loss_change)
    found = weighing.features()
    return sorted(found + weighing.outcomes(found), key=lambda suspect: -suspect.rank)


def _lengths(timeline: Timeline) -> np.ndarray:
    """The stretches to try: none is longer than the live windows."""
    live = len(timeline.windows) - timeline.first_live
    lengths = np.unique(np.minimum(LENGTHS[live + 8 >= LENGTHS], live))
    return lengths[lengths >= LENGTHS[0]]


class _Weighing:
    def __init__(
        self, evidence: Evidence, lengths: np.ndarray, threshold: float, min_loss_change: float
    ) -> None:
        timeline = evidence.timeline
        self.evidence, self.lengths = evidence, lengths
        # Each further feature is another chance of a false alarm.
        self.bar = np.sqrt(threshold**2 + 2 * np.log(len(evidence.series.names)))
        # A stretch is early if too few live windows come before it, and the reference stands in.
        live_before = len(timeline.windows) - timeline.first_live - lengths
        self.early = ((live_before < MIN_BASELINE) & (timeline.first_live > 0))[:, None]
        self.rises = evidence.rises(lengths, self.early[:, 0])
        self.least_change = min_loss_change * self.rises["loss"].before
        # Misfit is measured against the reference, so it needs live windows to compare with.
        self.misfit = self._by_feature([self.rises["misfit"].score]) * ~self.early

    def features(self) -> list[Suspect]:
        share, misdirection = self.rises["share"], self.rises["misdirection"]
        by_column = {kind: self._damage(kind) for kind in DAMAGE}
        damage = self._by_feature(by_column.values())
        plain = self._by_feature(by_column[kind] for kind in PLAIN)

        meaning_lost = (self._misled() | self._misfits()) & ~self._moved_with_all()
        fired = (share.size > self.least_change) & (self._harmed_and_damaged(damage) | meaning_lost)
        # The harm of a stuck column can fall on its correlates, which now push with nothing to offset.
        fired |= (plain > self.bar) & (share.size > 0) & (fired.any(axis=1) & (self.lengths <= 8))[:, None]
        fired &= ~self._never_served()
        rank = share.score + misdirection.score + 0.5 * self.misfit + 0.7 * damage + plain
        rank = np.where(fired, rank, -np.inf)

        found = []
        for feature in np.flatnonzero(fired.any(axis=0)).tolist():
            best = int(rank[:, feature].argmax())
            signs = [
                (kind, column)
                for column in np.flatnonzero(self.evidence.series.feature_of_column == feature).tolist()
                for kind in DAMAGE
                if by_column[kind][best, column] > self.bar - DAMAGE_BELOW_BAR
            ]
            # Not misfit, which starts a window late and would shift the onset.
            harm = [("share", feature), ("misdirection", feature)]
            found.append(self._suspect(feature, best, rank[best, feature], harm + signs))
        return found

    def outcomes(self, features: list[Suspect]) -> list[Suspect]:
        """Outcomes moved as a whole: predictions are off in one direction, and the loss shows it."""
        loss, bias, known = self.rises["loss"], self.rises["bias"], self.evidence.known
        hurts = (loss.score > TELLING) & (loss.size > 4 * self.least_change) & ~self.early
        off = np.where(hurts & (bias.score > self.bar + 0.5), bias.score, 0)
        if not off.any():
            return []
        best, side = map(int, np.unravel_index(off.argmax(), off.shape))
        spread = not np.delete(self._has_most_of_the_rise()[best], known).any()
        first = spread and not any(one.damaged and one.feature not in known for one in features)
        return [self._suspect(None, best, FIRST if first else 0, [("loss", 0), ("bias", side)])]

    def _damage(self, kind: str) -> np.ndarray:
        """By column: the score of a rise that is large enough to be damage."""
        rise = self.rises[kind]
        least = DAMAGE[kind] * np.where(self.early, FROM_THE_START, 1)
        large = damage_size(kind, rise.before, rise.after) > least
        # A rise that ordinary days show as well is a season, however long it lasts.
        return rise.score * (large & (rise.size > 2 * rise.lumps))

    def _by_feature(self, by_column: Iterable[np.ndarray]) -> np.ndarray:
        """The highest of these scores over each feature's columns."""
        series = self.evidence.series
        found = np.zeros((len(series.names), len(self.lengths)))
        np.maximum.at(found, series.feature_of_column, np.max(list(by_column), axis=0).T)
        return found.T

    def _harmed_and_damaged(self, damage: np.ndarray) -> np.ndarray:
        """The two scores pass the bar together. Damage can supply most of that, but never all."""
        share = self.rises["share"].score
        harm = np.maximum(share, self.rises["misdirection"].score).clip(0)
        doubtful = (self.lengths[:, None] <= 2) | self.early
        needed = np.where(doubtful, HARM_WITH_DOUBTFUL_DAMAGE, HARM_WITH_DAMAGE)
        credit = np.minimum(damage**2, self.bar**2 - needed**2)
        return (damage > self.bar - DAMAGE_BELOW_BAR) & (harm**2 + credit > self.bar**2) & (share > 1)

    def _misled(self) -> np.ndarray:
        """A larger share alone is no fault: the population may have moved to harder rows."""
        share = self.rises["share"]
        misled = (self.rises["misdirection"].score > self.bar + MISLED_ABOVE_BAR) & (share.score > 2)
        # Against the reference alone, many features seem misled if it was the training data.
        stands_out = share.size > 0.6 * np.maximum(share.size, 0).sum(axis=1, keepdims=True)
        return misled & (~self.early | (stands_out & (share.after > 0)))

    def _misfits(self) -> np.ndarray:
        """Errors follow the values of a broken feature's correlates too, but less clearly."""
        clearest = self.misfit >= 0.8 * self.misfit.max(axis=1, keepdims=True)
        return (self.misfit > self.bar + MISFIT_ABOVE_BAR) & clearest & (self.rises["share"].score > 2)

    def _moved_with_all(self) -> np.ndarray:
        """When the labels change, every feature seems a little misled."""
        biased = self.rises["bias"].score.max(axis=1, keepdims=True) > TELLING
        return biased & ~self._has_most_of_the_rise()

    def _never_served(self) -> np.ndarray:
        """A feature that broke in the logs alone hurts our copy of the model, and not the one that serves."""
        excess = self.rises["excess_loss"]
        most = (excess.score > TELLING) & (excess.size > MOST_OF_THE_RISE * self.rises["share"].size)
        return most & (self.rises["served_loss"].score < TELLING)

    def _has_most_of_the_rise(self) -> np.ndarray:
        """Of the rise in the loss that open incidents do not account for."""
        share = self.rises["share"].size
        unexplained = self.rises["loss"].size - share[:, self.evidence.known].sum(axis=1, keepdims=True)
        return share >= MOST_OF_THE_RISE * unexplained

    def _suspect(self, feature: int | None, length: int, rank: float, on: list[tuple[str, int]]) -> Suspect:
        """`length` is a position in `lengths`, and `on` lists (kind, index) of the signals."""
        signals = []
        for kind, at in on:
            rise = self.rises[kind]
            if (noise := rise.noise[length, at]) > 0:
                signals.append(
                    Signal(kind, at, rise.before[length, at], noise, rise.size[length, at] / noise)
                )
        earliest = max(self.evidence.timeline.first_live, 3)
        onset = find_onset(self.evidence.deviations(signals), self.lengths[length], earliest)
        return Suspect(feature, onset, float(rank), signals)
