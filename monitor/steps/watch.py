"""Runs the checks that go by the clock, and ends incidents that nothing watches any more."""

from collections.abc import Sequence
from dataclasses import replace

from monitor.core.history import History, memory
from monitor.core.incidents import Incident
from monitor.job import Job
from monitor.steps.evaluate import CheckRunner
from monitor.store import incidents, windows
from monitor.store.database import Database
from monitor.store.windows import Span


def watch_clock(job: Job, db: Database) -> None:
    windowing = job.settings.windowing
    with db.read() as connection:
        status = job.status(connection)
        spans = windows.spans(connection, job.id)
        recent = windows.load(connection, spans[-1].id, last=memory(windowing)) if spans else []
        before = incidents.find(connection, job.id, lasting_past=status.now)

    checks = CheckRunner(job)
    history = History(None, recent, windowing, status)
    current = [incident for incident in before if incident.series_id is None]
    for name in checks.working("clock"):
        current = checks.run(name, history, current, status.now)
    current += [incident for incident in before if incident.series_id is not None]

    for at, incident in enumerate(current):
        if not incident.resolved and not _is_watched(incident, job, spans):
            current[at] = replace(incident, resolved=status.now, resolution="superseded")
    if any(incident not in before for incident in current):
        with db.write() as connection:
            incidents.save_changes(connection, job.id, before, current)
    checks.raise_first_failure()


def _is_watched(incident: Incident, job: Job, spans: Sequence[Span]) -> bool:
    """Its check still runs, and its series still gets rows or began after the current one."""
    if incident.check not in job.checks:
        return False
    if incident.series_id is None or not spans:
        return True
    newest = spans[-1]
    return any(
        span.last + job.settings.window >= newest.last or span.first > newest.first
        for span in spans
        if span.id == incident.series_id
    )
