"""Messages to send, written in the same transaction as their cause."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, func, select, update

from monitor.store import tables as t
from monitor.store.database import upsert


def enqueue(connection: Connection, monitor: int, **message: Any) -> None:
    """Each incident has at most one message per notifier and event."""
    values = message | {"monitor_id": monitor, "message_id": str(uuid.uuid4())}
    values["due"] = datetime.now(UTC)
    connection.execute(upsert(connection, t.outbox).on_conflict_do_nothing(), values)


def enqueue_ending(connection: Connection, incident: int) -> None:
    """Tell of an incident's end whoever was, or will be, told of its start."""
    openings = select(t.outbox).filter_by(incident_id=incident, event="opened")
    for row in connection.execute(openings).all():
        message = {"incident_id": incident, "notifier": row.notifier, "content": row.content}
        enqueue(connection, row.monitor_id, event="resolved", **message)


def was_sent(connection: Connection, incident: int, notifier: str) -> bool:
    opening = {"incident_id": incident, "notifier": notifier, "event": "opened"}
    return connection.scalar(select(t.outbox.c.sent).filter_by(**opening)) is not None


def has_opening(connection: Connection, incident: int | None, notifier: str) -> bool:
    opening = {"incident_id": incident, "notifier": notifier, "event": "opened"}
    return connection.scalar(select(t.outbox.c.id).filter_by(**opening)) is not None


def pending(connection: Connection) -> Sequence[Row[Any]]:
    """Everything with a send still to come, oldest first."""
    query = select(t.outbox).where(t.outbox.c.due.is_not(None))
    return sorted(connection.execute(query), key=lambda row: row.id)


def change(connection: Connection, message: int, **values: Any) -> None:
    connection.execute(update(t.outbox).filter_by(id=message).values(values))


def depth(connection: Connection) -> dict[tuple[int, str], int]:
    """By monitor and notifier: messages that have not gone out, or whose last repeat failed."""
    c = t.outbox.c
    query = select(c.monitor_id, c.notifier, func.count()).group_by(c.monitor_id, c.notifier)
    unsent = c.due.is_not(None) & (c.sent.is_(None) | (c.attempts > 0))
    return {(monitor, name): count for monitor, name, count in connection.execute(query.where(unsent))}
