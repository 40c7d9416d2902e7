"""Weighs the evidence against each feature, for every recent stretch of windows."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from monitor.core.episodes import Timeline, find_onset
from monitor.core.history import gather
from monitor.core.noise import LENGTHS, MIN_BASELINE, Rise, Track, scan
from monitor.core.series import Series
from monitor.core.signals import DAMAGE, IN_SAMPLE, PLAIN, damage_size, damage_tracks, harm_tracks

# The score of harm that is still needed when the inputs are plainly damaged.
HARM_WITH_DAMAGE = 1.7
# And when they have been so for two windows only, or from the very start.
HARM_WITH_DOUBTFUL_DAMAGE = 3.0
# Damage that was there from the first live window must be this many times larger to count.
FROM_THE_START = 3
# Damage counts from somewhat below the bar, since harm must come with it. Misdirection alone must
# pass the bar by a little, since that is a second chance of a false alarm.
DAMAGE_BELOW_BAR, ALONE_ABOVE_BAR = 1.3, 0.3


@dataclass(frozen=True)
class Signal:
    """One statistic of one feature or column, with its level and noise before the fault."""

    kind: str
    index: int
    level: float
    noise: float
    size: float  # the rise, in units of noise


@dataclass(frozen=True)
class Suspect:
    feature: int | None  # None: the loss rose, and no feature accounts for it
    onset: int  # position in the timeline
    rank: float
    signals: list[Signal]

    @property
    def damaged(self) -> bool:
        return any(signal.kind in DAMAGE for signal in self.signals)


class Evidence:
    def __init__(self, timeline: Timeline, series: Series, known: Collection[int]) -> None:
        """`known` are features that already have an incident."""
        self.timeline, self._series, windows = timeline, series, timeline.windows
        self._known = list(known)
        columns = np.flatnonzero(np.isin(series.feature_of_column, self._known))
        rows, bias = gather(windows, lambda w: w.labelled), gather(windows, "bias")
        loss = gather(windows, lambda w: [w.loss]), gather(windows, "loss_variance")[:, None]
        tracks = harm_tracks(windows) | damage_tracks(windows, series)
        tracks["loss"] = Track(*loss, rows)
        tracks["bias"] = Track(np.c_[bias, -bias], np.tile(gather(windows, "bias_variance"), 2), rows)
        self.tracks = {kind: timeline.level(track) for kind, track in tracks.items()}
        self._searched = dict(self.tracks)
        if len(columns):
            # A broken column makes its partners look odd too, but its own oddness still counts.
            odd = timeline.level(damage_tracks(windows, series, columns.tolist())["odd"])
            odd.values[:, columns] = self.tracks["odd"].values[:, columns]
            odd.row_variance[:, columns] = self.tracks["odd"].row_variance[:, columns]
            self._searched["odd"] = odd

    def deviations(self, signals: list[Signal]) -> np.ndarray:
        """(windows, signals), in units of noise."""
        return np.transpose([(self.tracks[s.kind].values[:, s.index] - s.level) / s.noise for s in signals])

    def _scan(self, kind: str, lengths: np.ndarray, untried: np.ndarray) -> Rise:
        track, first_live = self._searched[kind], self.timeline.first_live
        if kind not in IN_SAMPLE:
            return scan(track, lengths, first_live)
        early = untried[:, 0]
        live = scan(Track(*(part[first_live:] for part in vars(track).values())), lengths[~early])
        whole = scan(track, lengths[early], first_live)
        return Rise(*map(np.concatenate, zip(vars(live).values(), vars(whole).values(), strict=True)))

    def _by_feature(self, scores: Iterable[np.ndarray]) -> np.ndarray:
        """(lengths, features): the highest of these (lengths, columns) scores."""
        highest = np.max(list(scores), axis=0)
        found = np.zeros((len(self._series.names), len(highest)))
        np.maximum.at(found, self._series.feature_of_column, highest.T)
        return found.T

    def suspects(self, threshold: float, min_loss_change: float) -> list[Suspect]:
        """Those that pass the bar, most likely first."""
        timeline, features = self.timeline, len(self._series.names)
        # Each further feature is another chance of a false alarm.
        bar = np.sqrt(threshold**2 + 2 * np.log(features))
        lengths = LENGTHS[len(timeline.windows) - timeline.first_live + 8 >= LENGTHS]
        lengths = np.unique(np.minimum(lengths, len(timeline.windows) - timeline.first_live))
        lengths = lengths[lengths >= LENGTHS[0]]
        if not len(lengths):
            return []
        # Lengths that leave too few live windows before them are compared with the reference.
        untried = len(timeline.windows) - lengths - timeline.first_live < MIN_BASELINE
        untried = untried[:, None] & bool(timeline.first_live)
        rises = {kind: self._scan(kind, lengths, untried) for kind in self._searched}
        share, misdirection, loss = rises["share"], rises["misdirection"], rises["loss"]
        scores = {}
        for kind, least in DAMAGE.items():
            size = damage_size(kind, rises[kind].before, rises[kind].after)
            large = size > least * np.where(untried, FROM_THE_START, 1)
            # A rise that ordinary days show as well is a season, however long it lasts.
            scores[kind] = rises[kind].score * (large & (rises[kind].size > 2 * rises[kind].lumps))
        damage, plain = (self._by_feature(scores.values()), self._by_feature(scores[k] for k in PLAIN))

        matters = share.size > min_loss_change * loss.before
        harm = np.maximum(np.maximum(share.score, misdirection.score), 0)
        needed = np.where((lengths[:, None] > 2) & ~untried, HARM_WITH_DAMAGE, HARM_WITH_DOUBTFUL_DAMAGE)
        credit = np.minimum(damage**2, bar**2 - needed**2)
        damaged = (damage > bar - DAMAGE_BELOW_BAR) & (harm**2 + credit > bar**2) & (share.score > 1)
        # A larger share alone is no fault: the population may have moved to harder rows.
        misled = (misdirection.score > bar + ALONE_ABOVE_BAR) & (share.score > 2)
        # Against the reference alone, many features seem misled if it was the training data.
        stands_out = share.size > 0.6 * np.maximum(share.size, 0).sum(axis=1, keepdims=True)
        misled &= (stands_out & (share.after > 0)) | ~untried
        fired = matters & (damaged | misled)
        # The harm of a stuck column can fall on its correlates, which now push with nothing to offset.
        fired |= (plain > bar) & (share.size > 0) & (fired.any(axis=1) & (lengths <= 8))[:, None]
        rank = np.where(fired, share.score + misdirection.score + 0.7 * damage + plain, -np.inf)

        def suspect(feature: int | None, row: int, rank: float, on: list[tuple[str, int]]) -> Suspect:
            signals = [
                Signal(kind, int(at), rise.before[row, at], noise, rise.size[row, at] / noise)
                for kind, at in on
                if (noise := (rise := rises[kind]).noise[row, at]) > 0
            ]
            onset = find_onset(self.deviations(signals), lengths[row], max(timeline.first_live, 3))
            return Suspect(feature, onset, float(rank), signals)

        found = []
        for feature in np.flatnonzero(fired.any(axis=0)).tolist():
            row = int(rank[:, feature].argmax())
            on = [("share", feature), ("misdirection", feature)]
            for column in np.flatnonzero(self._series.feature_of_column == feature):
                on += [
                    (kind, int(column))
                    for kind in DAMAGE
                    if scores[kind][row, column] > bar - DAMAGE_BELOW_BAR
                ]
            found.append(suspect(feature, row, rank[row, feature], on))

        # Outcomes moved as a whole: predictions are off in one direction, and the loss shows it.
        bias = rises["bias"].score
        off = (loss.score > 3) & (loss.size > 4 * min_loss_change * loss.before) & ~untried
        off = np.where(off & (bias > bar + 0.5), bias, 0)
        if off.any():
            row, side = map(int, np.unravel_index(off.argmax(), off.shape))
            # Every feature then seems a little misled, so one is blamed only if it stands out.
            unexplained = loss.size[row, 0] - share.size[row, self._known].sum()
            spread = np.delete(share.size[row], self._known).max(initial=0) < unexplained / 2
            first = spread and not any(one.damaged and one.feature not in self._known for one in found)
            found.append(suspect(None, row, 1000 * first, [("loss", 0), ("bias", side)]))
        return sorted(found, key=lambda one: -one.rank)
