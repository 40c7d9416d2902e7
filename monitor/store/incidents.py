"""Incidents."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection, Row, or_, select, update

from monitor.core.errors import InputError
from monitor.core.incidents import Culprit, Impact, Incident
from monitor.store import outbox
from monitor.store import tables as t

_ALL = select(t.incidents, t.monitors.c.name.label("monitor")).join_from(t.incidents, t.monitors)
# What checks decide. The other columns are people's, and a poll must not overwrite them.
_FOUND = (
    "series_id", "version", "check", "key", "severity", "cause", "summary", "segment", "evidence", "symptom",
    "symptoms", "onset", "detected", "last_seen", "resolved", "resolution",
)  # fmt: skip


def _incident(row: Row[Any]) -> Incident:
    fields = row._asdict()
    del fields["monitor_id"]
    fields["culprits"] = [Culprit(**culprit) for culprit in row.culprits]
    fields["impact"] = Impact(**row.impact)
    fields["answers"] = tuple(row.answers)
    return Incident(**fields)


def find(
    connection: Connection,
    monitor: int | str | None = None,
    *,
    state: Literal["open", "resolved"] | None = None,
    lasting_past: datetime | None = None,
) -> list[Incident]:
    """Oldest first. `monitor` is an id or a name. `lasting_past` drops those that recovered before then."""
    c = t.incidents.c
    query = _ALL.order_by(c.detected, c.id)
    if monitor is not None:
        query = query.where((t.monitors.c.name if isinstance(monitor, str) else c.monitor_id) == monitor)
    if state:
        query = query.where(c.resolved.is_(None) if state == "open" else c.resolved.is_not(None))
    if lasting_past:
        kept = or_(c.resolved.is_(None), c.resolved >= lasting_past, c.resolution == "accepted")
        query = query.where(kept)
    return [_incident(row) for row in connection.execute(query)]


def get(connection: Connection, incident: int) -> Incident:
    possible = 0 < incident < 2**63  # A larger number would be an error of the database's.
    row = connection.execute(_ALL.where(t.incidents.c.id == incident)).first() if possible else None
    if row is None:
        raise InputError(f"No incident {incident}. `monitor incidents` lists them.")
    return _incident(row)


def save_changes(
    connection: Connection, monitor: int, before: Sequence[Incident], after: Sequence[Incident]
) -> None:
    """Store those of `after` that are new or differ, and queue messages for the ones that ended."""
    for incident in after:
        if incident in before:
            continue
        values = {name: getattr(incident, name) for name in _FOUND}
        values["culprits"] = [vars(culprit) for culprit in incident.culprits]
        values["impact"] = vars(incident.impact)
        if not incident.id:
            connection.execute(t.incidents.insert(), values | {"monitor_id": monitor})
            continue
        # Someone may have accepted it while the check ran.
        not_accepted = t.incidents.c.resolution.is_distinct_from("accepted")
        connection.execute(update(t.incidents).filter_by(id=incident.id).where(not_accepted), values)
        if incident.resolved:
            outbox.enqueue_ending(connection, incident.id)


def end_all(connection: Connection, monitor: int) -> int:
    """Those of a monitor that is no longer watched. Returns how many were open."""
    found, now = find(connection, monitor, state="open"), datetime.now(UTC)
    save_changes(
        connection, monitor, found, [replace(one, resolved=now, resolution="superseded") for one in found]
    )
    return len(found)


def change(connection: Connection, incident: int, **values: Any) -> Incident:
    get(connection, incident)
    connection.execute(update(t.incidents).filter_by(id=incident).values(values))
    return get(connection, incident)


def move(connection: Connection, old_series: int, new_series: int) -> None:
    connection.execute(update(t.incidents).filter_by(series_id=old_series), {"series_id": new_series})
