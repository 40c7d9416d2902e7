"""Runs the checks window by window, so that a backlog gives the incidents that live running would."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from sqlalchemy import Connection

from monitor.core.detection.readiness import coverage_needed, has_labels, is_closed
from monitor.core.errors import InputError, NoVerdict, describe
from monitor.core.history import History, memory
from monitor.core.incidents import Incident, advance, is_past, not_accepted
from monitor.core.status import Status
from monitor.core.window import Window
from monitor.job import ALWAYS_CHECKED, Job
from monitor.steps import Progress
from monitor.store import incidents, windows
from monitor.store.database import Database
from monitor.store.windows import Span

WINDOWS_PER_COMMIT = 64
BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


def evaluate(job: Job, db: Database) -> Progress:
    with db.read() as connection:
        status = job.status(connection)
        spans = windows.spans(connection, job.id)
    checks = CheckRunner(job)
    for span in spans:
        others = [other for other in spans if other is not span]
        for labels in (False, True):
            while judged := _judge_next(checks, db, span, others, labels, status):
                yield 0 if labels else sum(window.rows for window in judged)
    checks.raise_first_failure()


@dataclass
class CheckRunner:
    """A check that fails resolves nothing, stops no other, and is not asked again in this poll."""

    job: Job
    failures: dict[str, Exception] = field(default_factory=dict)

    def working(self, *runs_on: str) -> list[str]:
        checks = self.job.checks.items()
        return [name for name, check in checks if check.runs_on in runs_on and name not in self.failures]

    def run(self, name: str, history: History, current: list[Incident], now: datetime) -> list[Incident]:
        """The `current` incidents after this check has spoken for the time `now`."""
        if is_past(current, name, now):
            return current
        so_far = [incident for incident in current if incident.detected <= now]
        history = replace(history, check=name, incidents=so_far, segments=self.job.settings.segments)
        try:
            findings = [finding.checked() for finding in self.job.checks[name].evaluate(history)]
        except NoVerdict:
            return current
        except Exception as error:
            self.failures[name] = error
            return current
        horizon = history.windows[0].start if history.windows else BEGINNING
        findings = not_accepted(findings, history.own, horizon)
        series_id = history.series.id if history.series else None
        return advance(current, findings, now, monitor=self.job.name, series_id=series_id, check=name)

    def raise_first_failure(self) -> None:
        for name, error in self.failures.items():
            raise InputError(f'The check "{name}" failed: {describe(error)}') from error


def _judge_next(
    checks: CheckRunner, db: Database, span: Span, others: Sequence[Span], labels: bool, status: Status
) -> list[Window]:
    """Judge the next windows of one series, with the checks that need `labels` or with the others."""
    job = checks.job
    remembered = memory(job.settings.windowing)
    names = checks.working("labels") if labels else checks.working("rows", "both")
    with db.read() as connection:
        judged_until = incidents.judged_until(connection, span.id)
        names = [name for name in names if judged_until.get(name, BEGINNING) <= span.last]
        if not names:
            return []
        series = job.series(connection, span.id)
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
        found = incidents.find(connection, job.id, lasting_past=known[0].start)

    before = current = [incident for incident in found if incident.series_id == span.id]
    for count, window in enumerate(known, 1):
        if window.start < first:
            continue
        history = History(
            series,
            known[max(count - remembered, 0) : count],
            job.settings.windowing,
            status,
            changeover=span.first if any(other.id < span.id for other in others) else None,
            shares_traffic=any(other.first <= window.start <= other.last for other in others),
        )
        for name in names:
            if name not in checks.failures and judged_until.get(name, BEGINNING) < window.end:
                current = checks.run(name, history, current, window.end)
                if name not in checks.failures:
                    judged_until[name] = window.end

    with db.write() as connection:
        incidents.save_changes(connection, job.id, before, current)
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
