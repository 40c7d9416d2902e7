"""When a change began, and whether it has ended."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from monitor.core.data.windowing import WARM_UP
from monitor.core.detection.noise import Track, known_mean, without_season
from monitor.core.history import History, thickened
from monitor.core.stats.window import Window

# The log of the odds at which a fault is taken to be over. Ending too soon would page again.
RECOVERY_ODDS = 7.0
# How far back from an acceptance the new level is measured, in windows.
ACCEPTED_LEVEL = 12


class Episode(NamedTuple):
    onset: datetime
    until: datetime | None  # None while it lasts
    accepted: bool = False


class Timeline:
    """The windows that a scan compares: the reference's, then live ones, less what is settled.

    Windows of faults that ended are left out, and so is everything before an accepted change.
    """

    def __init__(
        self, history: History, reference: Sequence[Window], episodes: Sequence[Episode], labels: bool
    ) -> None:
        live = history.usable(labels)
        self.warm = len(live) >= WARM_UP
        self.has_reference = True
        earlier = thickened(reference, labels)
        for onset, until, accepted in episodes:
            if accepted and until:
                known = [w for w in (*earlier, *live) if onset <= w.start < until]
                earlier = [] if len(live) > 2 * len(known) + 24 else known[-ACCEPTED_LEVEL:]
                live, self.has_reference = [window for window in live if window.start >= until], False
        ongoing = [episode.onset for episode in episodes if episode.until is None]
        for onset, until, accepted in episodes:
            if until and not accepted:
                until = min([until, *(at for at in ongoing if at >= onset)])
                live = [window for window in live if not onset <= window.start < until]
        self.windows: list[Window] = [*earlier, *live]
        self.first_live = len(earlier)
        self._phase = np.array([history.windowing.phase(w.start) for w in self.windows])
        self._baseline_end = self.position(min(ongoing)) if ongoing else len(self.windows) - 2

    @property
    def live(self) -> list[Window]:
        return self.windows[self.first_live :]

    def level(self, track: Track) -> Track:
        """The track without its weekly rhythm."""
        return Track(
            without_season(np.ascontiguousarray(track.values), self._phase, self._baseline_end),
            track.row_variance,
            track.rows,
        )

    def position(self, time: datetime) -> int:
        """The first live window that ends after `time`."""
        return self.first_live + sum(window.end <= time for window in self.live)


def blend(deviations: np.ndarray, size: np.ndarray) -> np.ndarray:
    """(windows, signals) in units of noise, as one series that is 0 when sound and 1 when faulty."""
    weight = np.where(np.isnan(deviations), 0, np.minimum(size, 6) ** 2)
    fraction = np.clip(np.nan_to_num(deviations) / size, -1, 2)
    return np.where(weight.any(axis=1), (fraction * weight).sum(1) / (weight.sum(1) + 1e-300), 0.5)


def find_onset(deviations: np.ndarray, length: int, earliest: int) -> int:
    """The most likely first faulty window, near the start of the last `length`."""
    size = np.maximum(known_mean(deviations[-length:]), 1e-3)
    earliest = max(earliest, len(deviations) - 3 * length // 2 - 2)
    for _ in range(2):
        support = np.cumsum((blend(deviations[earliest:], size) - 0.5)[::-1])[::-1]
        onset = earliest + int(np.argmax(support))
        size = np.maximum(known_mean(deviations[onset:]), 1e-3)
    return onset


def sound_again(deviations: np.ndarray, first_size: np.ndarray) -> int:
    """How many of the last windows since an onset are sound again; 0 until that is clear.

    `first_size` is the fault as first measured, for when its own windows are out of sight.
    """
    for recent in range(2, min(len(deviations), 25)):
        faulty = deviations[:-recent]
        size = np.maximum(known_mean(faulty) if len(faulty) > 1 else first_size, 1e-3)
        fraction = blend(deviations, size)
        # A fault brings noise of its own: a stuck value hurts on some days more than on others.
        variance = max(1 / float(size @ size), fraction[:-recent].var(ddof=1) if len(faulty) > 2 else 0.0)
        odds = np.clip((0.5 - fraction[-recent:]) / variance, -RECOVERY_ODDS, RECOVERY_ODDS / 2.5)
        if odds.sum() > RECOVERY_ODDS and fraction[-recent:].mean() < 0.3:
            return int(np.argmax(np.cumsum(0.5 - fraction[:0:-1]))) + 1
    return 0
