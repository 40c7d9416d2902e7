"""Rows that were pushed and wait for their monitor, and rows that were set aside."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, delete, select

from monitor.store import monitors
from monitor.store import tables as t
from monitor.store.database import upsert

MAX_PUSHES = 10_000


def push(connection: Connection, monitor: int, stream: str, rows: int, data: bytes) -> None:
    values = {"monitor_id": monitor, "stream": stream, "rows": rows, "data": data}
    connection.execute(t.inbox.insert(), values)


def waiting(connection: Connection, monitor: int, stream: str, rows: float = float("inf")) -> Sequence[Any]:
    """(id, data), oldest first: as many pushes as it takes to reach `rows`."""
    c, total, chosen = t.inbox.c, 0, []
    sizes = select(c.id, c.rows).filter_by(monitor_id=monitor, stream=stream).order_by(c.id)
    for push_id, size in connection.execute(sizes.limit(MAX_PUSHES)).all():
        if total < rows:
            chosen.append(push_id)
            total += size
    query = select(c.id, c.data).where(c.id.in_(chosen)).order_by(c.id)
    return connection.execute(query).all() if chosen else []


def consume(connection: Connection, ids: Sequence[int]) -> None:
    if ids:
        connection.execute(delete(t.inbox).where(t.inbox.c.id.in_(ids)))


def reject(
    connection: Connection,
    monitor: int,
    stream: str,
    origin: str,
    reason: str,
    rows: Sequence[str],
    now: datetime,
) -> int:
    """Keep rows aside and count them. One that is read again is kept once. Returns the new ones."""
    shared = {"monitor_id": monitor, "stream": stream, "reason": reason, "origin": origin}
    values = [
        {"digest": hashlib.sha256(repr((stream, reason, row)).encode()).hexdigest()[:32]}
        | {"row": row.replace("\0", "\\0"), "arrived": now, **shared}
        for row in rows
    ]
    insert = upsert(connection, t.rejected_rows).on_conflict_do_nothing()
    new = len(connection.execute(insert.returning(t.rejected_rows.c.id), values).all())
    counts = monitors.get(connection, monitor).rejected
    monitors.change(connection, monitor, rejected=counts | {reason: counts.get(reason, 0) + new})
    return new


def rejected(connection: Connection, monitor: int, most: int) -> list[dict[str, Any]]:
    """The newest first."""
    c = t.rejected_rows.c
    query = select(c.stream, c.reason, c.origin, c.row, c.arrived).filter_by(monitor_id=monitor)
    rows = connection.execute(query.order_by(c.id.desc()).limit(most))
    return [row._asdict() | {"arrived": row.arrived.isoformat()} for row in rows]


def drop_rejected(connection: Connection, monitor: int, before: datetime) -> None:
    old = (t.rejected_rows.c.monitor_id == monitor) & (t.rejected_rows.c.arrived < before)
    connection.execute(delete(t.rejected_rows).where(old))
