"""Runs the checks that go by the clock, and ends incidents that nothing watches any more."""

from dataclasses import replace

from monitor.core.history import History, memory
from monitor.core.stats.pooling import pool
from monitor.pipeline.checking import CheckRunner
from monitor.runtime.job import ALWAYS_CHECKED
from monitor.store import incidents, monitors, windows
from monitor.store.monitor_store import MonitorStore


def watch_clock(store: MonitorStore, checks: CheckRunner) -> None:
    windowing = checks.settings.windowing
    with store.read() as connection:
        status = monitors.status(connection, store.id, checks.settings)
        spans = windows.spans(connection, store.id)
        recent = [
            pool(list(parts.values()))
            for parts in windows.of_monitor(connection, spans, last=memory(windowing)).values()
        ]
        before = incidents.find(connection, store.id, lasting_past=status.now)
        # A new model ends nothing. A new reference or loss does: the user has said what is normal now.
        raised_on = {one.series_id for one in before if one.series_id and not one.resolved}
        newest = store.series(connection, spans[-1].id) if raised_on and spans else None
        outdated = {at for at in raised_on if newest and not newest.continues(store.series(connection, at))}

    current = [
        replace(
            one,
            resolved=max(recent[-1].start, one.last_seen) if one.series_id else status.now,
            resolution="superseded",
        )
        if not one.resolved and (one.check not in checks.checks or one.series_id in outdated)
        else one
        for one in before
    ]
    for name in sorted(checks.named("clock"), key=ALWAYS_CHECKED.__contains__):  # Those defer to the others.
        current = checks.run(name, History(None, recent, windowing, status), current, status.now)[0]
    if current != before:
        with store.write() as connection:
            incidents.save_changes(connection, store.id, before, current)
    checks.raise_first_failure()
