"""Lengths of time as people write them."""

import re
from datetime import timedelta

from monitor.core.errors import InputError

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


def parse_duration(text: object) -> timedelta:
    """
    >>> parse_duration("90m")
    datetime.timedelta(seconds=5400)
    """
    if isinstance(text, timedelta):
        return text
    match = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([wdhsWDHS]|m|min)", str(text).strip())
    if not match:
        raise InputError(f'"{text}" is no length of time; write one such as 90s, 15m, 1h, 1d or 2w')
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2][0].lower()])


def format_duration(length: timedelta) -> str:
    """
    >>> format_duration(timedelta(hours=36))
    '36h'
    """
    seconds = max(1, round(length.total_seconds()))
    return next(f"{seconds // size}{unit}" for unit, size in _SECONDS.items() if not seconds % size)
