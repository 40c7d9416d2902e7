"""One upstream break can reach several models. Each has its incident, but a notifier is told once."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row

from monitor.core.incidents import Incident, graver
from monitor.store import incidents, monitors, outbox, series

# How long a message waits for other monitors with the same feature to have their turn.
GATHER = timedelta(seconds=90)


def is_same_fault(first: Incident, second: Incident) -> bool:
    """The same input is broken in two monitors, and may have broken at the same moment."""
    of_inputs = all(one.cause == "input" or one.symptom for one in (first, second))
    overlap = max(first.onset, second.onset) <= min(first.detected, second.detected)
    return of_inputs and overlap and first.monitor != second.monitor and "" != first.feature == second.feature


def is_gathering(connection: Connection, row: Row[Any], incident: Incident) -> bool:
    """Whether a monitor that takes the same feature has yet to finish a poll."""
    if row.sent or row.attempts or datetime.now(UTC) > row.due + GATHER or not incident.feature:
        return False
    others = series.monitors_taking(connection, incident.feature) - {row.monitor_id}
    behind = (one for one in monitors.by_name(connection).values() if one.id in others and not one.error)
    return any((one.last_success or row.due) <= row.due for one in behind)


def same_fault(connection: Connection, notifier: str, incident: Incident) -> list[tuple[Incident, Row[Any]]]:
    """Other monitors' open incidents that this notifier takes, with their openings."""
    if not incident.feature:
        return []
    others = (one for one in incidents.find(connection, state="open") if is_same_fault(incident, one))
    return [(one, row) for one in others if (row := outbox.opening(connection, one.id, notifier))]


def join(connection: Connection, row: Row[Any], incident: Incident) -> bool:
    """For an unsent opening: True if another message covers it. Or else it covers those that wait."""
    severity, others = row.content["labels"]["severity"], same_fault(connection, row.notifier, incident)
    for other, opening in others:
        if opening.sent and graver(severity, told := opening.content["labels"]["severity"]) == told:
            outbox.change(connection, row.id, due=None, content=row.content | {"joins": other.id})
            return True
    for other, opening in others:
        is_waiting = not opening.sent and not other.is_silenced(datetime.now(UTC))
        if is_waiting and graver(severity, opening.content["labels"]["severity"]) == severity:
            outbox.change(connection, opening.id, due=None, content=opening.content | {"joins": incident.id})
    return False


def joined(connection: Connection, notifier: str, incident: Incident) -> Sequence[Incident]:
    """The open incidents that this one's messages stand for too."""
    others = incidents.find(connection, state="open") if incident.feature else ()
    openings = ((one, outbox.opening(connection, one.id, notifier)) for one in others if one.feature)
    return [one for one, row in openings if row and row.content.get("joins") == incident.id]
