"""When a window may be judged."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from monitor.core.data.windowing import Windowing
from monitor.core.stats.label_caveats import BIASED
from monitor.core.stats.window import Window
from monitor.core.status import Judging

# Rows and labels count as "in" at this share of their usual number.
NEARLY_ALL = 0.9
USUAL_WINDOWS, PLATEAU = 30, 3
# Many teams load their labels once a week.
LEAST_PATIENCE = timedelta(days=8)


def is_closed(
    newest: Window, earlier: Sequence[Window], last_row: datetime, arrived: datetime, now: datetime
) -> bool:
    """Whether the newest window is whole. Earlier ones are, since later rows exist."""
    size = newest.end - newest.start
    if now < newest.end + min(size / 10, timedelta(minutes=5)):
        return False
    full = bool(earlier) and newest.rows >= NEARLY_ALL * np.median([w.rows for w in earlier])
    return bool(full or newest.end - last_row <= size / 10 or now - arrived >= size)


def labels_are_in(windows: Sequence[Window]) -> list[bool]:
    """For closed windows in a row. The labels that come first are a biased sample, so a window waits.

    It waits until it has as many as this monitor's windows usually get. Fewer will do if its neighbours
    stay at that level too, and the labelled rows look like the rest: coverage has then fallen for good.
    """
    flags: list[bool] = []
    accepted: list[Window] = []
    for at, window in enumerate(windows):
        coverages = sorted(_coverage([one]) for one in accepted[-USUAL_WINDOWS:])
        ready = _reaches([window], coverages[len(coverages) * 7 // 10] if coverages else 1)
        if window.labelled and not ready:
            later = windows[at + 1 : at + 1 + PLATEAU]
            level = len(later) == PLATEAU and _reaches(later, _coverage([window]))
            peers = later if level else accepted[-PLATEAU:]
            level = level or bool(peers and _reaches([window], _coverage(peers)))
            selection = sum(one.selection for one in (window, *peers)) / (1 + len(peers)) ** 0.5
            ready = level and (not accepted or max(abs(selection), abs(window.selection)) < BIASED)
        flags.append(bool(ready and window.labelled and not window.unusable))
        accepted += [window] * flags[-1]
    return flags


def _coverage(windows: Sequence[Window]) -> float:
    return sum(window.labelled for window in windows) / sum(window.rows for window in windows)


def _reaches(windows: Sequence[Window], coverage: float) -> bool:
    """With allowance for chance, where only some rows ever get a label."""
    chance = 2 * (coverage * (1 - coverage) / sum(window.rows for window in windows)) ** 0.5
    return _coverage(windows) >= NEARLY_ALL * coverage - chance


def why_blind(recent: Sequence[Window], judging: Judging, windowing: Windowing) -> str | None:
    """Why the loss has stopped being judged. Labels that are as late as they usually are do not count."""
    pending = [w for w in recent if (w.labelled or w.unusable) and (not judging.loss or w.end > judging.loss)]
    since = f"since {windowing.show(judging.loss)}" if judging.loss else "yet"
    if len(pending) >= PLATEAU and all(window.unusable for window in pending[-PLATEAU:]):
        return (
            f"The loss has not been judged {since}: the labels are unusable. `monitor rejected` lists them."
        )
    patience = max(LEAST_PATIENCE, PLATEAU * windowing.size, 1.5 * judging.longest_stall)
    if not (recent and judging.stalled_since) or recent[-1].start - judging.stalled_since <= patience:
        return None
    if not pending:
        return f"The loss has not been judged {since}: rows keep coming, but no labels. Check their source."
    coverage = f"only {_coverage(pending):.0%} of later rows have a label, and no fair sample of them"
    return f"The loss has not been judged {since}: {coverage}. Check the labels' source."
