"""Columns that follow the calendar, such as the month: a value that is new to them is no fault."""

from collections.abc import Sequence
from typing import SupportsFloat

import numpy as np

from monitor.core.data.windowing import DAY
from monitor.core.stats.window import Window

# A day in another time zone begins within one of ours.
CHANGES_A_DAY = 1.5


def count_changes(matrix: np.ndarray) -> np.ndarray:
    """By column, for rows in order of time. A missing value is no change."""
    return np.array([np.count_nonzero(np.diff(column[np.isfinite(column)])) for column in matrix.T], float)


def is_calendar(
    changes: np.ndarray, days: SupportsFloat, values: np.ndarray, few_valued: np.ndarray
) -> np.ndarray:
    """Flags for columns that change at most daily, and count or name something. A price does neither."""
    whole = ((values == np.round(values)) | np.isnan(values)).all(axis=0)
    return (changes <= CHANGES_A_DAY * float(days)) & (whole | few_valued) & bool(days)


def follows_calendar(windows: Sequence[Window], few_valued: np.ndarray) -> np.ndarray:
    dated = [window for window in windows if window.is_dated and window.stats.inputs.changes.size]
    if not dated:
        return np.zeros(len(few_valued), bool)
    firsts = np.array([window.stats.inputs.first_value for window in dated])
    within = np.nansum([window.stats.inputs.changes for window in dated], axis=0)
    days = sum((window.end - window.start) / DAY for window in dated)
    return is_calendar(np.maximum(within, count_changes(firsts)), days, firsts, few_valued)
