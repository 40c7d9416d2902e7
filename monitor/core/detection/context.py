"""What the three questions share while one window is judged: the timeline, and the faults so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import chain

import numpy as np

from monitor.core.detection.episodes import Episode, Timeline
from monitor.core.detection.examination import Spans, examine, sound_rows, sound_spans
from monitor.core.detection.noise import MIN_BASELINE
from monitor.core.detection.screening import Screen
from monitor.core.detection.served_loss import BEFORE_WINDOWS, served
from monitor.core.detection.state import Fault, Reading, State
from monitor.core.detection.triage import SAME_ONSET
from monitor.core.errors import NoVerdict
from monitor.core.history import History
from monitor.core.incidents import Cause, Resolution
from monitor.core.stats.window import Window

# The rows of a lasting fault, or of a suspicion, are read again each time that it is this much older.
GROWTH = 1.5


@dataclass(frozen=True)
class Options:
    threshold: float
    min_loss_change: float
    head_start: int = 0  # windows that other checks get to claim a fault


class Context:
    """An onset is a position in `windows`."""

    def __init__(self, history: History, state: State, options: Options) -> None:
        self.history, self.state, self.options = history, state, options
        self.now, self.labels = history.now, history.labels
        episodes = [
            Episode(one.onset, None if one.lasts(self.now) else one.until, one.resolution == "accepted")
            for one in state.faults
            if one.detected <= self.now and one.resolution in (None, "recovered", "accepted")
            if self.labels or not one.by_labels or one.resolution == "accepted"
        ]
        # What other checks have settled is settled here too.
        self.others = [one for one in history.incidents if one.cause and one.check != history.check]
        episodes += [
            Episode(one.onset, one.last_seen, one.resolution == "accepted")
            for one in self.others
            if one.resolution in ("recovered", "accepted") and not one.segment
        ]
        reference = history.baseline if self.labels else history.model.reference
        self.timeline = Timeline(history, reference, episodes, self.labels)
        if not self.timeline.warm:
            raise NoVerdict("warming up")
        self.windows = self.timeline.windows
        self.columns = {feature.name: at for at, feature in enumerate(history.model.features)}

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.timeline, self.history.model, self.labels)

    def lasting(self, *causes: Cause) -> list[Fault]:
        """With one of these causes, or with any."""
        faults = (fault for fault in self.state.faults if fault.lasts(self.now))
        return [fault for fault in faults if not causes or fault.cause in causes]

    def open(self, cause: Cause, onset: int) -> Fault:
        key = f"{cause} {self.now.isoformat()} {len(self.state.faults)}"
        fault = Fault(key, cause, self.windows[onset].start, self.now, self.now, self.labels)
        fault.sound, fault.rows = self.spans_before(onset), self.rows_since(fault)
        self.state.faults.append(fault)
        return fault

    def end(self, fault: Fault, resolution: Resolution, until: datetime) -> None:
        fault.resolved, fault.resolution, fault.until = self.now, resolution, until

    def onset_of(self, fault: Fault) -> int:
        return self.timeline.position(fault.onset)

    def columns_of(self, *faults: Fault) -> list[int]:
        """The likeliest first. Labels may have found other culprits than the inputs did."""
        measured = [fault.measured.columns for fault in faults if self.labels and fault.measured]
        names = chain(*measured, *(fault.suspects for fault in faults))
        return [self.columns[name] for name in dict.fromkeys(names) if name in self.columns]

    def cleared(self) -> np.ndarray:
        """Flags for columns that are no suspects and no witnesses: known culprits, and the calendar's."""
        flags, model = self.history.calendar.copy(), self.history.model
        # Until inputs have shown it themselves, they go on looking.
        known = [one for one in self.lasting() if self.labels or not one.by_labels or one.cause != "input"]
        flags[self.columns_of(*known)] = True
        blamed = [one.feature for one in self.others if not one.resolved]
        return flags | np.isin(np.array(model.names)[model.feature_of_column], blamed)

    def in_the_way(self, columns: Sequence[int], windows: Sequence[Window]) -> list[int]:
        """The culprits of earlier faults. They blur only what labels say about these `columns`."""
        earlier = [one for one in self.lasting("input") if self.labels and one.onset <= windows[0].start]
        return [
            at for one in earlier if not {*self.columns_of(one)} & {*columns} for at in self.columns_of(one)
        ]

    def price(
        self, columns: Sequence[int], sound: Spans, windows: Sequence[Window], series: int | None = None
    ) -> Reading | None:
        """Of columns that are known to be broken."""
        rows = sound_rows(self.history, sound, self.timeline.has_reference)
        excluded = set(np.flatnonzero(self.cleared()).tolist()) - set(columns)
        return examine(
            self.history,
            rows,
            windows,
            columns,
            excluded,
            known=True,
            series=series,
            undo=self.in_the_way(columns, windows),
        )

    def is_same_time(self, first: datetime, second: datetime) -> bool:
        return abs(first - second) <= SAME_ONSET * (self.windows[-1].end - self.windows[-1].start)

    def is_new_look(self, subject: str, start: datetime) -> bool:
        last = self.state.looks.get(subject)
        return last is None or last <= start or is_due(start, last, self.now)

    def spans_before(self, onset: int) -> list[tuple[datetime, datetime, int]]:
        first = self.timeline.first_live if self.timeline.has_reference else 0
        if self.labels:  # Broken inputs will be undone, so rows that have them are no measure.
            onset = min([onset, *map(self.onset_of, self.lasting("input"))])
        return sound_spans(self.windows[first:onset])

    def before(self, onset: int) -> list[Window]:
        """Live windows if there are enough, and else the reference's too."""
        first = self.timeline.first_live
        return self.windows[first if onset - first >= MIN_BASELINE else 0 : onset][-BEFORE_WINDOWS:]

    def usual_loss(self) -> float:
        accepted = [fault.level for fault in self.state.faults if fault.resolution == "accepted"]
        return max([self.state.usual_loss or 0, *accepted[-1:]])

    def loss_before(self, onset: int) -> float:
        return served(before) if (before := self.before(onset)) else self.usual_loss()

    def rows_since(self, fault: Fault) -> int:
        """Windows that are out of sight are taken to have been like the others."""
        until = fault.until or self.now
        rows = sum(window.rows for window in self.history.windows if fault.onset <= window.start < until)
        seen = until - max(fault.onset, self.history.windows[0].start)
        return round(rows * ((until - fault.onset) / seen)) if rows else fault.rows


def is_due(onset: datetime, last: datetime, now: datetime) -> bool:
    return now > last and now - onset >= GROWTH * (last - onset)
