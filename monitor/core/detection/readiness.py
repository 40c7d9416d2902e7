"""When a window may be judged."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from monitor.core.stats.window import Window

# Rows and labels count as "in" at this share of their usual number.
NEARLY_ALL = 0.9
MIN_WINDOWS_FOR_USUAL = 5


def is_closed(
    newest: Window, earlier: Sequence[Window], last_row: datetime, arrived: datetime, now: datetime
) -> bool:
    """Whether a series' newest window is whole. Earlier ones are, since later rows exist."""
    size = newest.end - newest.start
    if now < newest.end + min(size / 10, timedelta(minutes=5)):
        return False
    full = bool(earlier) and newest.rows >= NEARLY_ALL * np.median([w.rows for w in earlier])
    return bool(full or newest.end - last_row <= size / 10 or now - arrived >= size)


def coverage_needed(labelled: Sequence[Window]) -> float:
    """The share of labels that a window needs, from windows that have some.

    The labels that come first are a biased sample. So a window waits for what this monitor's
    windows usually reach, which is taken to be every label until several windows show otherwise.
    """
    if len(labelled) < MIN_WINDOWS_FOR_USUAL:
        return NEARLY_ALL
    usual = float(np.quantile([window.labelled / window.rows for window in labelled], 0.7))
    return NEARLY_ALL * usual


def has_labels(window: Window, needed: float) -> bool:
    """With allowance for chance, where only some rows ever get a label."""
    chance = 2 * np.sqrt(needed * max(NEARLY_ALL - needed, 0) / window.rows)
    return window.labelled > 0 and window.labelled / window.rows >= needed - chance
