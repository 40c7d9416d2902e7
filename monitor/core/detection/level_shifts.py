"""Lasting rises in a few plain statistics, from their start to their end. For simple checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from monitor.core.detection.episodes import Episode, Timeline, find_onset, sound_again
from monitor.core.detection.noise import LENGTHS, MIN_BASELINE, Track, known_mean, scan
from monitor.core.history import History
from monitor.core.incidents import Finding, Severity

THRESHOLD = 5.5


@dataclass(frozen=True)
class Shift:
    key: str
    index: int
    onset: datetime
    before: float
    after: float
    noise: float

    def finding(self, severity: Severity, summary: str) -> Finding:
        evidence = {"before": self.before, "after": self.after, "noise": self.noise}
        return Finding(self.key, severity, summary, self.onset, evidence=evidence, symptom=True)


class LevelShifts:
    def __init__(self, history: History, labels: bool) -> None:
        self._open = history.open
        # A fault that paged, and is over, moved these statistics too.
        episodes = [
            Episode(one.onset, one.resolved and one.last_seen, one.resolution == "accepted")
            for one in history.incidents
            if one.check == history.check or one.cause
        ]
        self._timeline = Timeline(history, history.baseline, episodes, labels)
        self.windows = self._timeline.windows

    def find(
        self, track: Track, keys: Sequence[str], matters: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> list[Shift]:
        """`track` has one column per key, over `windows`. `matters` is given levels before and after."""
        timeline = self._timeline
        # The reference may be training data, so a change needs live windows before it.
        lengths = LENGTHS[len(self.windows) - timeline.first_live - MIN_BASELINE >= LENGTHS]
        if not len(lengths):
            return [self._as_it_was(key, at) for at, key in enumerate(keys) if key in self._open]
        track = timeline.level(track)
        rise, shifts = scan(track, lengths, timeline.first_live), []
        scores = rise.score * matters(rise.before, rise.after)
        for index, key in enumerate(keys):
            values, best = track.values[:, [index]], int(scores[:, index].argmax())
            if key in self._open:
                old = self._as_it_was(key, index)
                before = old.before
                noise = old.noise
                onset = timeline.position(old.onset)
                if sound_again((values[onset:] - before) / noise, np.array([(old.after - before) / noise])):
                    continue
                start = old.onset
            elif scores[best, index] > THRESHOLD:
                before, noise = rise.before[best, index], rise.noise[best, index]
                onset = find_onset((values - before) / noise, lengths[best], timeline.first_live)
                start = self.windows[onset].start
            else:
                continue
            shifts.append(Shift(key, index, start, before, known_mean(values[onset:])[0], noise))
        return shifts

    def _as_it_was(self, key: str, index: int) -> Shift:
        return Shift(key, index, self._open[key].onset, **self._open[key].evidence)
