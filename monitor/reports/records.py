"""Histories and incidents as the command line and the API give them, and what people do to them."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from monitor.config.settings import MonitorSettings
from monitor.core.data.windowing import WARM_UP, Windowing
from monitor.core.errors import InputError
from monitor.core.incidents import Incident
from monitor.store import inbox, incidents, monitors, outbox

if TYPE_CHECKING:
    from monitor.core.stats.window import Window
    from monitor.store.windows import Span

# A longer gap comes from a stray date, and is not spelt out window by window.
MAX_EMPTY_WINDOWS = 5000


def history_entries(
    connection: Connection,
    settings: MonitorSettings,
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[dict[str, Any]]:
    """One entry per window and series, oldest first. A window with no rows has null figures."""
    from monitor.core.stats.window import Window  # numpy, which `monitor incidents` does without.
    from monitor.store import windows

    windowing = settings.windowing
    status = monitors.find(connection, settings.name)
    spans = windows.spans(connection, status.id) if status else []
    found = [(window, span) for span in spans for window in windows.load(connection, span.id, since, until)]
    found.sort(key=lambda pair: (pair[0].start, pair[1].id))

    entries = [_entry(*first, windowing) for first in found[:1]]
    for (previous, earlier), (window, span) in pairwise(found):
        start = previous.end
        if window.start - start <= MAX_EMPTY_WINDOWS * windowing.size:
            while start < window.start:
                empty = Window(start, windowing.end_of(start), 0, notes=["No data."])
                entries.append(_entry(empty, earlier, windowing))
                start = empty.end
        entries.append(_entry(window, span, windowing))
    return entries


def _entry(window: "Window", span: "Span", windowing: Windowing) -> dict[str, Any]:
    values = window.contributions
    warming = window.rows > 0 and window.end - span.first < (WARM_UP - 0.5) * windowing.size
    return {
        "start": window.start.astimezone(windowing.zone).isoformat(),
        "end": window.end.astimezone(windowing.zone).isoformat(),
        **{name: getattr(window, name) for name in ("rows", "labelled", "loss", "base_loss")},
        "contributions": {} if values is None else dict(zip(span.names, values.tolist(), strict=True)),
        "metrics": window.metrics,
        "series": span.id,
        "version": span.version or None,
        "notes": [*window.notes, "Warming up."] if warming else window.notes,
    }


def rejected_rows(connection: Connection, name: str, most: int) -> list[dict[str, Any]]:
    status = monitors.find(connection, name)
    return inbox.rejected(connection, status.id, most) if status else []


def status_line(connection: Connection, name: str) -> str:
    status = monitors.find(connection, name)
    severities = Counter(incident.severity for incident in incidents.find(connection, name, state="open"))
    still_open = ", ".join(f"{count} {severity}" for severity, count in severities.items()) or "none"
    return f"{name}: {status.rows if status else 0:,} rows stored. Open incidents: {still_open}."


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
