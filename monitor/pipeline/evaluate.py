"""Runs the checks window by window, so that a backlog gives the incidents that live running would."""

from collections.abc import Callable, Sequence
from datetime import datetime

from sqlalchemy import Connection

from monitor.core.detection.readiness import coverage_needed, has_labels, is_closed
from monitor.core.history import History, memory
from monitor.core.stats.window import Window
from monitor.core.status import Status
from monitor.pipeline import Progress
from monitor.pipeline.checking import BEGINNING, CheckRunner
from monitor.runtime.job import ALWAYS_CHECKED
from monitor.store import incidents, monitors, windows
from monitor.store.monitor_store import MonitorStore
from monitor.store.windows import Span

WINDOWS_PER_COMMIT = 64


def evaluate(store: MonitorStore, checks: CheckRunner) -> Progress:
    with store.read() as connection:
        status = monitors.status(connection, store.id, checks.settings)
        spans = windows.spans(connection, store.id)
    for span in spans:
        others = [other for other in spans if other is not span]
        for labels in (False, True):
            while judged := _judge_next(checks, store, span, others, labels, status):
                yield 0 if labels else sum(window.rows for window in judged)
    checks.raise_first_failure()


def _judge_next(
    checks: CheckRunner, store: MonitorStore, span: Span, others: Sequence[Span], labels: bool, status: Status
) -> list[Window]:
    """Judge the next windows of one series, with the checks that need `labels` or with the others."""
    settings = checks.settings
    remembered = memory(settings.windowing)
    names = checks.working("labels") if labels else checks.working("rows", "both")
    with store.read() as connection:
        judged_until = incidents.judged_until(connection, span.id)
        names = [name for name in names if judged_until.get(name, BEGINNING) <= span.last]
        if not names:
            return []
        series = store.series(connection, span.id)
        if series.provisional:
            if ALWAYS_CHECKED not in names:
                return []
            names = [ALWAYS_CHECKED]
        since = min(judged_until.get(name, BEGINNING) for name in names)
        due, is_ready = _due(connection, span, since, labels, status)
        if not due:
            return []
        first, end = due[0].start, due[-1].end
        known = windows.load(
            connection, span.id, until=first, last=remembered - 1, labelled=labels, stats=True
        )
        known += windows.load(connection, span.id, first, end, labelled=labels, stats=True)
        known = [window for window in known if is_ready(window)]
        found = incidents.find(connection, store.id, lasting_past=known[0].start)

    before = current = [incident for incident in found if incident.series_id == span.id]
    for count, window in enumerate(known, 1):
        if window.start < first:
            continue
        history = History(
            series,
            known[max(count - remembered, 0) : count],
            settings.windowing,
            status,
            changeover=span.first if any(other.id < span.id for other in others) else None,
            shares_traffic=any(other.first <= window.start <= other.last for other in others),
        )
        for name in names:
            if name not in checks.failures and judged_until.get(name, BEGINNING) < window.end:
                current = checks.run(name, history, current, window.end)
                if name not in checks.failures:
                    judged_until[name] = window.end

    with store.write() as connection:
        incidents.save_changes(connection, store.id, before, current)
        incidents.set_judged(connection, span.id, judged_until)
    return due


def _due(
    connection: Connection, span: Span, since: datetime, labels: bool, status: Status
) -> tuple[list[Window], Callable[[Window], bool]]:
    """The next closed windows that are ready, and the test of readiness."""
    *earlier, newest = windows.load(connection, span.id, last=8)
    last_row = windows.last_row(connection, span.id, span.last)
    arrived = status.predictions_arrived or status.now
    until = None if is_closed(newest, earlier, last_row, arrived, status.now) else span.last
    needed = 0.0
    if labels:
        around = windows.load(connection, span.id, until=since, last=30, labelled=True)
        around += windows.load(connection, span.id, since, until, first=30, labelled=True)
        needed = coverage_needed(around)

    def is_ready(window: Window) -> bool:
        return window.end <= status.now and (not labels or has_labels(window, needed))

    # Windows that never fill up must not hide later ones that have.
    while page := windows.load(connection, span.id, since, until, first=WINDOWS_PER_COMMIT, labelled=labels):
        if due := [window for window in page if is_ready(window)]:
            return due, is_ready
        since = page[-1].end
    return [], is_ready
