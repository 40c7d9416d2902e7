"""Rows that were pushed and wait for their monitor, and rows that were set aside."""

import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, delete, select

from monitor.core.secrets import masked
from monitor.store import monitors
from monitor.store import tables as t
from monitor.store.database import upsert

MAX_PUSHES = 10_000
KEY_LIFE = timedelta(days=1)
MALFORMED, UNFINISHED = "malformed", "unfinished"
UNPAIRED = "unpaired"
# Rows with these reasons are kept as the source had them, and not by column.
RAW_REASONS = (MALFORMED, UNFINISHED, UNPAIRED, "bad_payload", "failed_request", "uneven_rows", "wrong_width")


def push(connection: Connection, monitor: int, stream: str, rows: int, data: bytes) -> None:
    values = {"monitor_id": monitor, "stream": stream, "rows": rows, "data": data}
    connection.execute(t.inbox.insert(), values)


def is_first_try(connection: Connection, monitor: int, stream: str, key: str, now: datetime) -> bool:
    """Whether no push has had this key, which is then remembered."""
    values = {"monitor_id": monitor, "digest": _digest(stream, key), "arrived": now}
    insert, c = upsert(connection, t.push_keys).on_conflict_do_nothing(), t.push_keys.c
    is_new = connection.execute(insert.returning(c.digest), values).first() is not None
    connection.execute(delete(t.push_keys).where(c.monitor_id == monitor, c.arrived < now - KEY_LIFE))
    return is_new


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
    mask: bool = False,
) -> int:
    """Keep rows aside and count them. One that is read again is kept once. Returns the new ones."""
    shared = {"monitor_id": monitor, "stream": stream, "reason": reason, "origin": origin}
    values = [
        {"digest": _digest(stream, reason, row), "row": _storable(row, mask), "arrived": now, **shared}
        for row in rows
    ]
    insert = upsert(connection, t.rejected_rows).on_conflict_do_nothing()
    new = len(connection.execute(insert.returning(t.rejected_rows.c.id), values).all())
    counts = monitors.get(connection, monitor).rejected
    monitors.change(connection, monitor, rejected=counts | {reason: counts.get(reason, 0) + new})
    return new


def show_unfinished(
    connection: Connection,
    monitor: int,
    stream: str,
    origin: str,
    key: str,
    row: str,
    now: datetime,
    mask: bool,
) -> None:
    """List a provisional row that cannot be used. It is not counted, as its writer may yet finish it."""
    values = {"monitor_id": monitor, "stream": stream, "reason": UNFINISHED, "origin": origin, "arrived": now}
    values |= {"digest": _digest(key), "row": _storable(row, mask)}
    connection.execute(upsert(connection, t.rejected_rows).on_conflict_do_nothing(), values)


def drop_unfinished(connection: Connection, monitor: int, keys: Sequence[str]) -> None:
    c = t.rejected_rows.c
    connection.execute(
        delete(t.rejected_rows).where(c.monitor_id == monitor, c.digest.in_(map(_digest, keys)))
    )


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _storable(row: str, mask: bool) -> str:
    return (masked(row) if mask else row).replace("\0", "\\0")


def rejected(connection: Connection, monitor: int, most: int) -> list[dict[str, Any]]:
    """The newest first."""
    c = t.rejected_rows.c
    query = select(c.stream, c.reason, c.origin, c.row, c.arrived).filter_by(monitor_id=monitor)
    rows = connection.execute(query.order_by(c.id.desc()).limit(most))
    return [row._asdict() | {"arrived": row.arrived.isoformat()} for row in rows]


def drop_rejected(connection: Connection, monitor: int, before: datetime) -> None:
    old = (t.rejected_rows.c.monitor_id == monitor) & (t.rejected_rows.c.arrived < before)
    connection.execute(delete(t.rejected_rows).where(old))
