"""Messages to send. An ending is written in the same transaction as its cause."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, func, select, update

from monitor.store import tables as t
from monitor.store.database import upsert


def enqueue(
    connection: Connection, monitor: int, notifier: str, event: str, content: Any, **more: Any
) -> None:
    """`more` is `incident_id` or `attachment`. An incident has one message per notifier and event."""
    values = {"monitor_id": monitor, "notifier": notifier, "event": event, "content": content, **more}
    values |= {"message_id": str(uuid.uuid4()), "due": datetime.now(UTC)}
    connection.execute(upsert(connection, t.outbox).on_conflict_do_nothing(), values)


def enqueue_ending(connection: Connection, incident: int) -> None:
    """Queue an incident's end for each notifier that was, or will be, sent its start."""
    openings = select(t.outbox).filter_by(incident_id=incident, event="opened")
    for row in connection.execute(openings).all():
        enqueue(connection, row.monitor_id, row.notifier, "resolved", row.content, incident_id=incident)


def opening(connection: Connection, incident: int, notifier: str) -> Row[Any] | None:
    query = select(t.outbox).filter_by(incident_id=incident, notifier=notifier, event="opened")
    return connection.execute(query).first()


def notifiers_due(connection: Connection, by: datetime | None) -> set[str]:
    """Those with a message to send by that time, or at all."""
    due = t.outbox.c.due <= by if by else t.outbox.c.due.is_not(None)
    return set(connection.scalars(select(t.outbox.c.notifier).where(due)))


def pending(connection: Connection, notifier: str) -> Sequence[Row[Any]]:
    """Everything with a send still to come."""
    query = select(t.outbox).filter_by(notifier=notifier).where(t.outbox.c.due.is_not(None))
    return connection.execute(query).all()


def change(connection: Connection, message: int, **values: Any) -> None:
    connection.execute(update(t.outbox).filter_by(id=message).values(values))


def depth(connection: Connection) -> dict[tuple[int, str], int]:
    """By monitor and notifier: messages that have not gone out, or whose last repeat failed."""
    c = t.outbox.c
    query = select(c.monitor_id, c.notifier, func.count()).group_by(c.monitor_id, c.notifier)
    unsent = c.due.is_not(None) & (c.sent.is_(None) | (c.attempts > 0))
    return {(monitor, name): count for monitor, name, count in connection.execute(query.where(unsent))}


def renew(connection: Connection, message: int, content: Any) -> None:
    """Send an incident's opening again, as a new message."""
    fresh = {"message_id": str(uuid.uuid4()), "due": datetime.now(UTC), "sent": None, "attempts": 0}
    change(connection, message, content=content, **fresh)


def keep_label(connection: Connection, monitor: int, name: str, value: str) -> None:
    """For the incidents that have been announced. A receiver would take a changed label for a new alert."""
    query = select(t.outbox).filter_by(monitor_id=monitor).where(t.outbox.c.incident_id.is_not(None))
    for row in connection.execute(query).all():
        change(connection, row.id, content=row.content | {"labels": {name: value} | row.content["labels"]})
