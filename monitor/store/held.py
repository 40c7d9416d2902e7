"""What waits: rows and labels that are dated in the future, and requests and responses for each other."""

import hashlib
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, delete, select

from monitor.core.data.tables import ID, TIME
from monitor.core.data.values import canonical_ids, plain, stack
from monitor.store import tables as t
from monitor.store.database import upsert
from monitor.store.packing import pack_table, unpack_table

HALVES = "halves"


def add(connection: Connection, monitor: int, kind: str, rows: pa.Table) -> None:
    """Rows that are read again are held once."""
    data = pack_table(rows)
    values = {"monitor_id": monitor, "kind": kind, "due": pc.min(rows[TIME]).as_py(), "data": data}
    values["digest"] = hashlib.sha256(data).hexdigest()[:32]
    connection.execute(upsert(connection, t.held_rows).on_conflict_do_nothing(), values)


def due(connection: Connection, monitor: int, kinds: Sequence[str], before: int) -> list[int]:
    """The batches that have a row dated before this many microseconds, in order of arrival."""
    c = t.held_rows.c
    query = select(c.id).where(c.monitor_id == monitor, c.kind.in_(kinds), c.due < before)
    return list(connection.scalars(query.order_by(c.id)))


def take(connection: Connection, batch: int) -> tuple[str, pa.Table]:
    """Remove a batch, and return its kind and rows."""
    c = t.held_rows.c
    row = connection.execute(delete(t.held_rows).filter_by(id=batch).returning(c.kind, c.data)).one()
    return row.kind, unpack_table(row.data)


def find(connection: Connection, monitor: int, kind: str, ids: pa.Array) -> pa.Table | None:
    found = [rows.filter(flags) for _, rows, flags in _having(connection, monitor, kind, ids)]
    return stack(found) if found else None


def take_ids(connection: Connection, monitor: int, kind: str, ids: pa.Array) -> list[pa.Table]:
    """Remove and return the rows with these ids."""
    taken = []
    for batch, rows, leaves in _having(connection, monitor, kind, ids):
        take(connection, batch)
        taken.append(rows.filter(leaves))
        if staying := rows.filter(pc.invert(leaves)):
            add(connection, monitor, kind, staying)
    return taken


def _having(
    connection: Connection, monitor: int, kind: str, ids: pa.Array
) -> Iterator[tuple[int, pa.Table, pa.Array]]:
    """Each batch that has any of these ids: its number, its rows, and flags for those."""
    c, ids = t.held_rows.c, canonical_ids(ids)
    for batch in connection.scalars(
        select(c.id).filter_by(monitor_id=monitor, kind=kind).order_by(c.id)
    ).all():
        rows = unpack_table(connection.execute(select(c.data).filter_by(id=batch)).scalar_one())
        flags = pc.is_in(canonical_ids(plain(rows[ID])), ids)
        if pc.any(flags).as_py():
            yield batch, rows, flags


def stored_windows(connection: Connection, monitor: int, since: int) -> list[int]:
    """Windows from `since` on that have rows, which should be held instead."""
    c = t.chunks.c
    return list(
        connection.scalars(select(c.window).distinct().where(c.monitor_id == monitor, c.window >= since))
    )
