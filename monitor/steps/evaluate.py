"""Runs the checks window by window, so that a backlog gives the incidents that live running would."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from monitor.contracts import Check
from monitor.core.errors import InputError, NoVerdict, describe
from monitor.core.history import History, memory
from monitor.core.incidents import Incident, advance, is_past, not_accepted
from monitor.core.readiness import coverage_needed, has_labels, is_closed
from monitor.core.series import Series
from monitor.core.status import Status
from monitor.core.window import Window
from monitor.job import ALWAYS_CHECKED, Job
from monitor.store import incidents, monitors, outbox, windows
from monitor.store.database import Database
from monitor.store.windows import Span

WINDOWS_PER_COMMIT = 64
BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


def evaluate(job: Job, db: Database, keep_going: Callable[[], bool]) -> bool:
    """Returns whether it caught up. A check that fails resolves nothing and stops no other."""
    with db.read() as connection:
        status, spans = (
            monitors.status(connection, job.id, "labels" in job.sources),
            windows.spans(connection, job.id),
        )
    failures: dict[str, Exception] = {}
    for span in spans:
        for runs_on in ("rows", "labels"):
            while _judge_next(job, db, span, [s for s in spans if s is not span], runs_on, status, failures):
                if not keep_going():
                    return False
    _raise_first(failures)
    return True


def _judge_next(
    job: Job,
    db: Database,
    span: Span,
    others: Sequence[Span],
    runs_on: str,
    status: Status,
    failures: dict[str, Exception],
) -> bool:
    """Judge the next windows of one series. Returns whether there were any."""
    checks = {
        n: c
        for n, c in job.checks.items()
        if c.runs_on.replace("both", "rows") == runs_on and n not in failures
    }
    size = memory(job.settings.windowing)
    with db.read() as connection:
        judged = incidents.judged_until(connection, span.id)
        since = min((judged.get(name, BEGINNING) for name in checks), default=None)
        if since is None or since > span.last:
            return False
        series = job.series(connection, span.id)
        if series.provisional:
            checks = {name: check for name, check in checks.items() if name == ALWAYS_CHECKED}
            since = judged.get(ALWAYS_CHECKED, BEGINNING)
        due, is_ready = _due(connection, span, since, runs_on == "labels", status)
        if not due or not checks:
            return False
        options: dict[str, Any] = {"labelled": runs_on == "labels", "stats": True}
        known = windows.load(connection, span.id, until=due[0].start, last=size - 1, **options)
        known += windows.load(connection, span.id, due[0].start, due[-1].end, **options)
        known = [window for window in known if is_ready(window)]
        found = incidents.find(connection, job.id, lasting_past=known[0].start)
    before = current = [incident for incident in found if incident.series_id == span.id]
    for count, window in enumerate(known, 1):
        if window.start < due[0].start:
            continue
        history = History(series, known[max(count - size, 0) : count], job.settings.windowing, status)
        history = replace(
            history,
            changeover=span.first if any(other.id < span.id for other in others) else None,
            shares_traffic=any(other.first <= window.start <= other.last for other in others),
        )
        for name, check in checks.items():
            if window.end > judged.get(name, BEGINNING) and name not in failures:
                try:
                    current = _run(job, name, check, history, current, window.end, series)
                    judged[name] = window.end
                except Exception as error:
                    failures[name] = error
    with db.write() as connection:
        _save(connection, job, before, current)
        incidents.set_judged(connection, span.id, judged)
    job.progress("judging", sum(window.rows for window in due) * (runs_on == "rows"))
    return True


def _due(
    connection: Connection, span: Span, since: datetime, labels: bool, status: Status
) -> tuple[list[Window], Callable[[Window], bool]]:
    """The next closed windows that are ready, and the test of readiness."""
    recent = windows.load(connection, span.id, last=8)
    last_row = windows.last_row(connection, span.id, span.last)
    arrived = status.predictions_arrived or status.now
    whole = is_closed(recent[-1], recent[:-1], last_row, arrived, status.now)
    until = None if whole else span.last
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


def _run(
    job: Job,
    name: str,
    check: Check,
    history: History,
    current: list[Incident],
    now: datetime,
    series: Series | None,
) -> list[Incident]:
    if is_past(current, name, now):
        return current
    so_far = [incident for incident in current if incident.detected <= now]
    history = replace(history, check=name, incidents=so_far, segments=job.settings.segments)
    try:
        findings = check.evaluate(history)
    except NoVerdict:
        return current
    horizon = history.windows[0].start if history.windows else BEGINNING
    findings = not_accepted([finding.checked() for finding in findings], history.own, horizon)
    return advance(
        current, findings, now, monitor=job.name, series_id=series.id if series else None, check=name
    )


def watch_clock(job: Job, db: Database) -> None:
    """Run the checks that go by the clock, and end incidents that nothing watches any more."""
    with db.read() as connection:
        status, spans = (
            monitors.status(connection, job.id, "labels" in job.sources),
            windows.spans(connection, job.id),
        )
        recent = windows.load(connection, spans[-1].id, last=memory(job.settings.windowing)) if spans else []
        before = incidents.find(connection, job.id, lasting_past=status.now)
    size, failures = job.settings.window, dict[str, Exception]()
    active = {span.id for span in spans if span.last + size >= spans[-1].last or span.first > spans[-1].first}
    current = [incident for incident in before if incident.series_id is None]
    history = History(None, recent, job.settings.windowing, status)
    for name, check in job.checks.items():
        try:
            if check.runs_on == "clock":
                current = _run(job, name, check, history, current, status.now, None)
        except Exception as error:
            failures[name] = error
    current += [incident for incident in before if incident.series_id is not None]
    current = [
        replace(incident, resolved=status.now, resolution="superseded")
        if not incident.resolved
        and (incident.check not in job.checks or (spans and incident.series_id not in {None, *active}))
        else incident
        for incident in current
    ]
    if current != before:
        with db.write() as connection:
            _save(connection, job, before, current)
    _raise_first(failures)


def _save(connection: Connection, job: Job, before: Sequence[Incident], after: Sequence[Incident]) -> None:
    for incident in after:
        if incident not in before:
            incidents.save(connection, job.id, incident)
            if incident.resolved and incident.id:
                outbox.enqueue_ending(connection, incident.id)


def _raise_first(failures: dict[str, Exception]) -> None:
    for name, error in failures.items():
        raise InputError(f'The check "{name}" failed: {describe(error)}') from error
