"""Cron lines with cron's own meaning, which APScheduler's `from_crontab` does not keep."""

import re
from typing import Any
from zoneinfo import ZoneInfo

DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun")
SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * sun",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def cron_trigger(line: str, zone: ZoneInfo) -> Any:
    from apscheduler.triggers.combining import OrTrigger
    from apscheduler.triggers.cron import CronTrigger

    fields = SHORTHANDS.get(line, line).lower().split()
    if len(fields) != 5:
        raise ValueError('write five fields (minute, hour, day, month, weekday): "0 7 * * mon"')
    minute, hour, day, month, weekday = fields
    shared = {"minute": minute, "hour": hour, "month": month, "timezone": zone}
    weekdays = ",".join(name for part in weekday.split(",") for name in _weekdays(part))
    if day.startswith("*") or weekday.startswith("*"):
        return CronTrigger(day=day, day_of_week=weekdays, **shared)
    # When both are restricted, cron fires on either.
    return OrTrigger([CronTrigger(day=day, **shared), CronTrigger(day_of_week=weekdays, **shared)])


def _weekdays(part: str) -> tuple[str, ...]:
    """By name, because cron counts from Sunday and APScheduler from Monday."""
    day = "[0-7]|" + "|".join(DAYS)
    match = re.fullmatch(rf"({day})(?:-({day}))?(?:/([1-7]))?", part.replace("*", "0-6"))
    if not match:
        raise ValueError(f'"{part}" is not a weekday; write 0 to 7, or sun to sat')
    first, last = (int(d) if d.isdigit() else DAYS.index(d) for d in (match[1], match[2] or match[1]))
    if last == 0 < first:
        last = 7
    if last < first:
        raise ValueError(f'the weekdays "{part}" run backwards')
    return DAYS[first : last + 1 : int(match[3] or 1)]
