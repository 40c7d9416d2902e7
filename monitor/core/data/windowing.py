"""Cuts time into windows. A window is named by its start, and is open at its end."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

if TYPE_CHECKING:
    import numpy as np

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
MONDAY = datetime(1970, 1, 5)
# Live windows needed before anything is called a change.
WARM_UP = 6


@dataclass(frozen=True)
class Windowing:
    """Windows over an hour follow the wall clock, so a day can last 23 or 25 hours."""

    size: timedelta
    zone: ZoneInfo

    def __str__(self) -> str:
        return f"{self.size.total_seconds():.0f}s {self.zone.key}"

    def start_of(self, time: datetime) -> datetime:
        if self.size <= HOUR:
            origin = datetime(2001, 1, 1, tzinfo=self.zone).astimezone(UTC)
            return origin + (time - origin) // self.size * self.size
        wall = time.astimezone(self.zone).replace(tzinfo=None)
        start = MONDAY + (wall - MONDAY) // self.size * self.size
        return start.replace(tzinfo=self.zone).astimezone(UTC)

    def end_of(self, start: datetime) -> datetime:
        if self.size <= HOUR:
            return start + self.size
        wall = start.astimezone(self.zone).replace(tzinfo=None)
        end = MONDAY + ((wall - MONDAY) // self.size + 1) * self.size
        return end.replace(tzinfo=self.zone).astimezone(UTC)

    def back_from(self, end: datetime, length: timedelta) -> datetime:
        """The start of the windows that cover this length. A day counts as one, even if it was short."""
        return self.start_of(end - (-(-length // self.size) - 0.5) * self.size)

    def keys(self, micros: "np.ndarray") -> "np.ndarray":
        """Each time's window, as seconds since 1970."""
        import numpy as np

        # No window starts inside one of these steps, so one look-up serves all of its rows.
        step = int(np.gcd(int(self.size.total_seconds()), 900))
        steps, position = np.unique(micros // (step * 1_000_000), return_inverse=True)
        starts = [to_key(self.start_of(from_key(int(s) * step))) for s in steps]
        return np.array(starts, np.int64)[position]

    def phase(self, start: datetime) -> int:
        """Windows with the same phase are alike in a weekly rhythm."""
        local = start.astimezone(self.zone)
        return local.weekday() if self.size >= DAY else local.hour + 24 * (local.weekday() >= 5)

    def touches(self, start: datetime, end: datetime, days: Collection[str]) -> bool:
        """Whether a window overlaps one of these days, written as 2027-11-26 or as 12-25."""
        first, last = (time.astimezone(self.zone).date() for time in (start, end - timedelta(seconds=1)))
        covered = (str(first + n * DAY) for n in range((last - first).days + 1))
        return bool(days) and any(day in days or day[5:] in days for day in covered)

    def show(self, time: datetime) -> str:
        return f"{time.astimezone(self.zone):%Y-%m-%d}" if self.size >= DAY else self.show_time(time)

    def show_time(self, time: datetime) -> str:
        return f"{time.astimezone(self.zone):%Y-%m-%d %H:%M %Z}"

    def show_end(self, end: datetime) -> str:
        """A last day is named, not the midnight after it."""
        return self.show(end - timedelta(seconds=self.size >= DAY))

    def show_range(self, start: datetime, end: datetime) -> str:
        """In whole days, where it is made of them."""
        if self.size < DAY and all(replace(self, size=DAY).start_of(time) == time for time in (start, end)):
            return replace(self, size=DAY).show_range(start, end)
        first, last = self.show(start), self.show_end(end)
        return first if first == last else f"{first} to {last}"


def to_key(start: datetime) -> int:
    return int(start.timestamp())


def from_key(key: int) -> datetime:
    return datetime.fromtimestamp(key, UTC)


def from_micros(micros: int) -> datetime:
    """A row's stored time, to the second."""
    return from_key(int(micros) // 1_000_000)
