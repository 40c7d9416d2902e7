"""When a change began, and whether it has ended."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from monitor.core.data.windowing import WARM_UP
from monitor.core.detection.noise import Track, known_mean, without_season
from monitor.core.history import History, big_enough
from monitor.core.incidents import Incident
from monitor.core.stats.window import Window

# The log of the odds at which a fault is taken to be over. Ending too soon would page again.
RECOVERY_ODDS = 7.0
# How far back from an acceptance the new level is measured, in windows.
ACCEPTED_LEVEL = 12


class Timeline:
    """The windows that a scan compares: the reference's, then live ones, less what is settled.

    Windows of faults that ended are left out, and so is everything before an accepted change.
    """

    def __init__(
        self, history: History, settled: Sequence[Incident], *, labels: bool, reference: bool = True
    ) -> None:
        live = history.usable(labels)
        self.warm = len(live) >= WARM_UP
        earlier = [w for w in history.model.reference if reference and big_enough(w, labels)]
        for incident in settled:
            if incident.resolution == "accepted":
                both = [*earlier, *live]
                known = [w for w in both if incident.onset <= w.start < incident.last_seen]
                earlier = [] if len(live) > 2 * len(known) + 24 else known[-ACCEPTED_LEVEL:]
                live = [window for window in live if window.start >= incident.last_seen]
        ongoing = [incident.onset for incident in settled if not incident.resolved]
        for incident in settled:
            if incident.resolution == "recovered":
                until = min([incident.last_seen, *(at for at in ongoing if at >= incident.onset)])
                live = [window for window in live if not incident.onset <= window.start < until]
        self.windows: list[Window] = [*earlier, *live]
        self.first_live = len(earlier)
        self._phase = np.array([history.windowing.phase(w.start) for w in self.windows])
        self._well = self.position(min(ongoing)) if ongoing else len(self.windows) - 2

    def level(self, track: Track) -> Track:
        """The track without its weekly rhythm."""
        return Track(
            without_season(np.ascontiguousarray(track.values), self._phase, self._well),
            track.row_variance,
            track.rows,
        )

    def position(self, time: datetime) -> int:
        """The first live window that starts at `time` or later."""
        return self.first_live + sum(w.start < time for w in self.windows[self.first_live :])


def blend(deviations: np.ndarray, size: np.ndarray) -> np.ndarray:
    """(windows, signals) in units of noise, as one series that is 0 when well and 1 when faulty."""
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


def has_ended(deviations: np.ndarray, usual_size: np.ndarray) -> bool:
    """Whether the last windows since an onset look well again, against the fault before them.

    `usual_size` is the fault as first measured, for when its own windows are out of sight.
    """
    for recent in range(2, min(len(deviations), 25)):
        faulty = deviations[:-recent]
        size = np.maximum(known_mean(faulty) if len(faulty) > 1 else usual_size, 1e-3)
        fraction = blend(deviations, size)
        # A fault brings noise of its own: a stuck value hurts on some days more than on others.
        lumps = fraction[:-recent].var(ddof=1) if len(faulty) > 2 else 0.0
        variance = max(1 / float(size @ size), lumps)
        odds = np.clip((0.5 - fraction[-recent:]) / variance, -RECOVERY_ODDS, RECOVERY_ODDS / 2.5)
        if odds.sum() > RECOVERY_ODDS and fraction[-recent:].mean() < 0.3:
            return True
    return False


def step_score(deviations: np.ndarray, start: int, step: int) -> float:
    """How clearly the windows from `step` on stand above those from `start` up to it."""
    size = np.maximum(known_mean(deviations[step:]), 1e-3)
    fraction = blend(deviations, size)
    before, after = fraction[start:step], fraction[step:]
    scatter = (before.var() * len(before) + after.var() * len(after)) / (len(before) + len(after))
    variance = max(1 / float(size @ size), scatter)
    return float((after.mean() - before.mean()) / np.sqrt(variance * (1 / len(before) + 1 / len(after))))
