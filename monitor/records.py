"""Histories and incidents as the command line and the API give them, and what people do to them."""

from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from monitor.core.errors import InputError
from monitor.core.incidents import Incident
from monitor.settings import MonitorSettings
from monitor.store import incidents, monitors, outbox

# A longer gap comes from a stray date, and is not spelt out window by window.
MAX_EMPTY_WINDOWS = 5000


def history_entries(
    connection: Connection,
    settings: MonitorSettings,
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[dict[str, Any]]:
    """One entry per window and series, oldest first. A window with no rows has null figures."""
    from monitor.core.history import WARM_UP  # numpy, which `monitor incidents` does without.
    from monitor.core.window import Window
    from monitor.store import windows

    status, windowing = monitors.find(connection, settings.name), settings.windowing
    found = [
        (window, span)
        for span in (windows.spans(connection, status.id) if status else ())
        for window in windows.load(connection, span.id, since, until)
    ]
    found.sort(key=lambda pair: (pair[0].start, pair[1].id))
    filled = found[:1]
    for window, span in found[1:]:
        previous, earlier = filled[-1]
        if window.start - previous.end <= MAX_EMPTY_WINDOWS * windowing.size:
            while (start := filled[-1][0].end) < window.start:
                filled.append((Window(start, windowing.end_of(start), 0, notes=["No data."]), earlier))
        filled.append((window, span))
    entries = []
    for window, span in filled:
        warming = window.rows and window.end - span.first < (WARM_UP - 0.5) * windowing.size
        shares = window.contributions
        entries.append(
            {
                "start": window.start.astimezone(windowing.zone).isoformat(),
                "end": window.end.astimezone(windowing.zone).isoformat(),
                **{name: getattr(window, name) for name in ("rows", "labelled", "loss", "base_loss")},
                "contributions": {}
                if shares is None
                else dict(zip(span.names, shares.tolist(), strict=True)),
                "metrics": window.metrics,
                "series": span.id,
                "version": span.version or None,
                "notes": window.notes + ["Warming up."] * bool(warming),
            }
        )
    return entries


def acknowledge(connection: Connection, incident: int) -> Incident:
    return incidents.change(connection, incident, acknowledged=datetime.now(UTC))


def silence(connection: Connection, incident: int, length: timedelta) -> Incident:
    """Hold back its notifications for a while. A length of zero ends a silence."""
    if length > timedelta(days=366):
        raise InputError("A silence lasts at most 366d. To end the incident, accept it.")
    return incidents.change(connection, incident, silenced_until=datetime.now(UTC) + length)


def accept(connection: Connection, incident: int) -> Incident:
    """End an incident by taking its level as the new normal."""
    if incidents.get(connection, incident).resolved:
        raise InputError(f"Incident {incident} has already ended.")
    outbox.enqueue_ending(connection, incident)
    return incidents.change(connection, incident, resolved=datetime.now(UTC), resolution="accepted")
