"""Which rows a page or report is about: their dates, version and segment, and what they are compared with."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from monitor.core.data.windowing import DAY, Windowing
from monitor.core.errors import InputError

Dates = tuple[datetime | None, datetime | None]  # open at the end


@dataclass(frozen=True)
class Scope:
    period: timedelta = timedelta(days=7)  # back from the newest window, unless there are `dates`
    dates: Dates = (None, None)
    against: Dates = (None, None)  # by default, the reference
    version: str = ""
    segment: str = ""  # column=value
    focus: str = ""  # the class to chart


def read_dates(first: str | None, last: str | None, windowing: Windowing) -> Dates:
    """Whole windows. A last day is included, and a time with no offset is in the monitor's zone."""
    start = windowing.start_of(_moment(first, windowing, timedelta(0))) if first else None
    end = None
    if last:
        end = windowing.end_of(windowing.start_of(_moment(last, windowing, DAY) - timedelta(seconds=1)))
    if start and end and end <= start:
        raise InputError(f"The range ends ({last}) before it begins ({first}). Swap the two.")
    return start, end


def _moment(text: str, windowing: Windowing, into_day: timedelta) -> datetime:
    try:
        if len(text) <= len("2027-01-31"):
            moment = datetime.combine(date.fromisoformat(text), time()) + into_day
        else:
            moment = datetime.fromisoformat(text)
        if not 1900 < moment.year < 3000:
            raise ValueError(text)
    except (ValueError, OverflowError):
        raise InputError(
            f'"{text[:40]}" is no date. Write one such as 2027-01-31 or 2027-01-31T14:00.'
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=windowing.zone)
