"""Every signal of every feature over one timeline, and how far each has lately risen."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from monitor.core.detection.episodes import Timeline
from monitor.core.detection.noise import Rise, Track, scan
from monitor.core.detection.signals import (
    IN_SAMPLE,
    damage_tracks,
    harm_tracks,
    outcome_tracks,
    served_tracks,
)
from monitor.core.stats.series import Series


@dataclass(frozen=True)
class Signal:
    """One statistic of one feature or column, with its level and noise before the fault."""

    kind: str
    index: int
    level: float
    noise: float
    size: float  # the rise, in units of noise


class Evidence:
    def __init__(self, timeline: Timeline, series: Series, known: Collection[int]) -> None:
        """`known` are features that already have an incident."""
        self.timeline = timeline
        self.series = series
        self.known = list(known)
        windows = timeline.windows
        tracks = harm_tracks(windows) | damage_tracks(windows, series) | outcome_tracks(windows)
        tracks |= served_tracks(windows)
        self.tracks = {kind: timeline.level(track) for kind, track in tracks.items()}

    def deviations(self, signals: Sequence[Signal]) -> np.ndarray:
        """(windows, signals), in units of noise."""
        return np.transpose([(self.tracks[s.kind].values[:, s.index] - s.level) / s.noise for s in signals])

    def rises(self, lengths: np.ndarray, early: np.ndarray) -> dict[str, Rise]:
        """By kind of signal. `early` flags the lengths, the last ones, that need the reference."""
        first_live, found = self.timeline.first_live, {}
        for kind, track in (self.tracks | {"odd": self._oddness()}).items():
            if kind in IN_SAMPLE:
                live = scan(track.since(first_live), lengths[~early])
                found[kind] = live.followed_by(scan(track, lengths[early], first_live))
            else:
                found[kind] = scan(track, lengths, first_live)
        return found

    def _oddness(self) -> Track:
        """A broken column makes its partners look odd too, so only its own oddness counts."""
        own = self.tracks["odd"]
        broken = np.flatnonzero(np.isin(self.series.feature_of_column, self.known))
        if not len(broken):
            return own
        odd = self.timeline.level(damage_tracks(self.timeline.windows, self.series, broken.tolist())["odd"])
        odd.values[:, broken] = own.values[:, broken]
        odd.row_variance[:, broken] = own.row_variance[:, broken]
        return odd
