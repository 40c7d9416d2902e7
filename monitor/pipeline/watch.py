"""Runs the checks that go by the clock, and ends incidents that nothing watches any more."""

from collections.abc import Sequence
from dataclasses import replace

from monitor.core.history import History, memory
from monitor.core.incidents import Incident
from monitor.pipeline.checking import CheckRunner
from monitor.store import incidents, monitors, windows
from monitor.store.monitor_store import MonitorStore
from monitor.store.windows import Span


def watch_clock(store: MonitorStore, checks: CheckRunner) -> None:
    windowing = checks.settings.windowing
    with store.read() as connection:
        status = monitors.status(connection, store.id, checks.settings)
        spans = windows.spans(connection, store.id)
        recent = windows.load(connection, spans[-1].id, last=memory(windowing)) if spans else []
        before = incidents.find(connection, store.id, lasting_past=status.now)

    history = History(None, recent, windowing, status)
    current = [incident for incident in before if incident.series_id is None]
    for name in checks.working("clock"):
        current = checks.run(name, history, current, status.now)
    current += [incident for incident in before if incident.series_id is not None]

    for at, incident in enumerate(current):
        if not incident.resolved and not _is_watched(incident, checks, spans):
            current[at] = replace(incident, resolved=status.now, resolution="superseded")
    if any(incident not in before for incident in current):
        with store.write() as connection:
            incidents.save_changes(connection, store.id, before, current)
    checks.raise_first_failure()


def _is_watched(incident: Incident, checks: CheckRunner, spans: Sequence[Span]) -> bool:
    """Its check still runs, and its series still gets rows or began after the current one."""
    if incident.check not in checks.checks:
        return False
    if incident.series_id is None or not spans:
        return True
    newest = spans[-1]
    return any(
        span.last + checks.settings.window >= newest.last or span.first > newest.first
        for span in spans
        if span.id == incident.series_id
    )
