"""Lengths of time as people write them."""

import re
from datetime import timedelta

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


def parse_duration(text: object) -> timedelta:
    """
    >>> parse_duration("90m")
    datetime.timedelta(seconds=5400)
    """
    if isinstance(text, timedelta):
        return text
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([wdhsWDHS]|m|min)", str(text).strip())
    if not match:
        raise ValueError("write a number and a unit (s, m, h, d or w), such as 15m or 1d")
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2][0].lower()])


def format_duration(length: timedelta) -> str:
    """
    >>> format_duration(timedelta(hours=36))
    '36h'
    """
    seconds = max(1, round(length.total_seconds()))
    return next(f"{seconds // size}{unit}" for unit, size in _SECONDS.items() if not seconds % size)
