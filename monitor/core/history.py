"""What a check is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from monitor.core.data.windowing import DAY, Windowing
from monitor.core.errors import NoVerdict
from monitor.core.incidents import Finding, Incident
from monitor.core.stats.window import MIN_ROWS, Window, of_group
from monitor.core.status import Status

if TYPE_CHECKING:
    from monitor.core.stats.series import Series


def memory(windowing: Windowing) -> int:
    """How many windows a check sees. Short windows need more, to span two weekends."""
    return 96 if windowing.size >= DAY else 360


@dataclass(frozen=True)
class History:
    """The last `memory` windows of one series, oldest first; the last one is being judged.

    Windows with no rows are absent. Checks that run on the clock get no `stats`, and perhaps no
    series.
    """

    series: "Series | None"
    windows: Sequence[Window]
    windowing: Windowing
    status: Status
    check: str = ""  # the name of the check that is running
    incidents: Sequence[Incident] = ()  # of all checks on this series: open, recent or accepted
    segments: Sequence[str] = ()  # the monitor's segment columns
    changeover: datetime | None = None  # start of the window in which this series followed another
    shares_traffic: bool = False  # another series has rows in the last window too

    @property
    def model(self) -> "Series":
        if self.series is None:
            raise NoVerdict
        return self.series

    @property
    def check_incidents(self) -> list[Incident]:
        return [incident for incident in self.incidents if incident.check == self.check]

    @property
    def open(self) -> dict[str, Incident]:
        """This check's open incidents, by key."""
        return {incident.key: incident for incident in self.check_incidents if not incident.resolved}

    def is_paged(self) -> bool:
        """Whether another check has a critical incident open, which a lesser finding would echo."""
        others = (i for i in self.incidents if i.check != self.check and not i.resolved)
        return any(one.severity == "critical" and not one.evidence.get("faded") for one in others)

    def follow(
        self,
        key: str,
        windows: Sequence[Window],
        bad: Any,
        describe: Callable[[datetime], Finding],
        opens: int = 1,
        ends: int = 1,
    ) -> list[Finding]:
        """A finding that opens after `opens` flagged windows in a row, and ends after `ends` clear ones.

        `describe` is given its onset. While the last window is clear, the earlier description is kept.
        """
        incident, bad = self.open.get(key), np.asarray(bad, bool)
        if incident is None:
            return [describe(run_start(windows, bad))] if bad[-opens:].sum() == opens else []
        if bad[-1:].any():
            return [describe(incident.onset)]
        return [incident.as_finding()] if bad[-ends:].any() else []

    def within(self, column: str, value: str) -> "History":
        """The history of one segment."""
        series = replace(self.model, reference=of_group(self.model.reference, column, value))
        return replace(self, series=series, windows=of_group(self.windows, column, value))

    def usable(self, labels: bool = False) -> list[Window]:
        """Live windows with enough rows, or labelled rows. No verdict if the last is not one."""
        windows = [window for window in self.windows if big_enough(window, labels)]
        if not windows or windows[-1] is not self.windows[-1]:
            raise NoVerdict
        return windows


def big_enough(window: Window, labels: bool) -> bool:
    if labels:
        return window.stats.labels.rows >= MIN_ROWS - 0.5
    return window.rows >= MIN_ROWS


def gather(windows: Sequence[Window], value: Callable[[Window], Any]) -> np.ndarray:
    """Any value, stacked over windows."""
    return np.array([value(window) for window in windows], float)


def run_start(windows: Sequence[Window], flags: Sequence[bool] | np.ndarray) -> datetime:
    """The start of the unbroken run of flagged windows that ends with the last."""
    clear = np.flatnonzero(~np.asarray(flags, bool)[:-1])
    return windows[clear[-1] + 1 if len(clear) else 0].start
