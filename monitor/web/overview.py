"""The overview: one card of health per monitor."""

import hashlib
from datetime import UTC, datetime
from typing import Any, get_args

from monitor.core.incidents import SEVERITIES
from monitor.core.stats.pooling import pool
from monitor.daemon import Daemon
from monitor.reports.health import State, coverage, health
from monitor.runtime.paging import why_no_page
from monitor.store import incidents, monitors, verdicts, windows

SPARK_WINDOWS = 60
TIMES = ("last_success", "predictions_arrived", "labels_arrived")


def cards(daemon: Daemon) -> list[dict[str, Any]]:
    found = []
    with daemon.db.read() as connection:
        statuses = monitors.by_name(connection)
        spans, progress = windows.spans(connection), verdicts.progress(connection)
        still_open = incidents.find(connection, state="open")
        still_open.sort(key=lambda incident: -SEVERITIES.index(incident.severity))
        for name, job in daemon.jobs.items():
            status = statuses[name]._asdict() if name in statuses else {}
            its_spans = [span for span in spans if span.monitor_id == status.get("id")]
            by_start = windows.of_monitor(connection, its_spans, last=SPARK_WINDOWS)
            recent = [pool(list(parts.values())) for parts in by_start.values()]
            passes, newest = progress.get(status.get("id", 0), {}), recent[-1].end if recent else None
            covered = coverage(connection, statuses.get(name), passes, newest, job.settings.windowing)
            its_incidents = [incident for incident in still_open if incident.monitor == name]
            error = daemon.errors.get(name) or status.get("error")
            found.append(
                {
                    "name": name,
                    "task": job.settings.task,
                    "tags": job.settings.tags,
                    "health": health(covered, its_incidents, error),
                    "judging": f"{why_no_page(job, daemon.settings.routes) or ''} {covered.reason}".strip(),
                    "error": error,
                    "rows": status.get("rows", 0),
                    "newest_window": job.settings.windowing.show(recent[-1].start) if recent else None,
                    **{key: status[key].isoformat() if status.get(key) else None for key in TIMES},
                    "loss": [window.loss for window in recent if window.loss is not None],
                    "incidents": [incident.to_json() for incident in its_incidents],
                }
            )
    return sorted(found, key=lambda card: get_args(State).index(card["health"]))


def pulse(daemon: Daemon, monitor: str | None) -> str:
    """Changes when an open page of this monitor, or of all, is out of date."""
    with daemon.db.read() as connection:
        statuses = {
            name: row for name, row in monitors.by_name(connection).items() if monitor in (None, name)
        }
        progress, found = verdicts.progress(connection), incidents.find(connection, monitor, state="open")
    now = datetime.now(UTC)
    states = [(daemon.errors.get(name), row.error, progress.get(row.id)) for name, row in statuses.items()]
    # Rows that trickle in are news enough every few minutes. The overview says how long ago they came.
    arrivals = (
        [(row.predictions_arrived, row.labels_arrived) for row in statuses.values()] if monitor else [(now,)]
    )
    clock = [time and time.timestamp() // (300 if monitor else 60) for times in arrivals for time in times]
    news = [(one.id, one.severity, one.summary, len(one.answers), one.is_silenced(now)) for one in found]
    return hashlib.sha256(repr([states, clock, news]).encode()).hexdigest()[:16]


def sparkline(values: list[float]) -> str:
    """Points for an SVG polyline in a box of 100 by 30."""
    low = min(values)
    spread = (max(values) - low) or 1.0
    step = 100 / max(len(values) - 1, 1)
    points = ((at * step, 28 - 26 * (value - low) / spread) for at, value in enumerate(values))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def ago(time: str | None) -> str:
    if time is None:
        return "never"
    seconds = (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
    units = (("d", 86_400), ("h", 3600), ("min", 60))
    return next((f"{seconds // size:.0f} {unit} ago" for unit, size in units if seconds >= size), "just now")
