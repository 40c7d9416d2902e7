"""All that was said of an id while a provisional row has it, so that the row can be taken back."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
from sqlalchemy import Connection, delete, select, update

from monitor.core.attribution.explained import Explained
from monitor.store import tables as t
from monitor.store.packing import pack, pack_table, unpack, unpack_table


@dataclass(frozen=True)
class Entry:
    kind: str
    row_id: str
    rows: pa.Table
    key: str | None = None  # while the rows are provisional
    # Of a prediction that was explained already. Its model may be gone by the time that it is put back.
    series_id: int | None = None
    explained: Explained | None = None
    id: int | None = None


def add(connection: Connection, monitor: int, entry: Entry, now: datetime) -> None:
    values = {name: getattr(entry, name) for name in ("kind", "row_id", "key", "series_id")}
    values |= {"data": pack_table(entry.rows), "explained": entry.explained and pack(vars(entry.explained))}
    connection.execute(t.journal.insert(), values | {"monitor_id": monitor, "arrived": now})


def ids(connection: Connection, monitor: int, kind: str) -> pa.Array:
    query = select(t.journal.c.row_id).distinct().filter_by(monitor_id=monitor, kind=kind)
    return pa.array(connection.scalars(query).all(), pa.string())


def provisional_ids(connection: Connection, monitor: int, keys: Sequence[str]) -> list[tuple[str, str]]:
    """The kind and id of the rows that were given under these keys."""
    c = t.journal.c
    query = select(c.kind, c.row_id).distinct().where(c.monitor_id == monitor, c.key.in_(keys))
    return sorted((kind, row_id) for kind, row_id in connection.execute(query))


def entries(connection: Connection, monitor: int, kind: str, row_id: str) -> list[Entry]:
    """In order of arrival."""
    query = select(t.journal).filter_by(monitor_id=monitor, kind=kind, row_id=row_id).order_by(t.journal.c.id)
    found = []
    for row in connection.execute(query):
        explained = Explained(**unpack(row.explained)) if row.series_id else None
        found.append(Entry(kind, row_id, unpack_table(row.data), row.key, row.series_id, explained, row.id))
    return found


def confirm(connection: Connection, entry: Entry) -> None:
    connection.execute(update(t.journal).filter_by(id=entry.id).values(key=None))


def remove(connection: Connection, entries: Sequence[Entry]) -> None:
    connection.execute(delete(t.journal).where(t.journal.c.id.in_([entry.id for entry in entries])))


def drop_old(connection: Connection, monitor: int, before: datetime) -> None:
    c = t.journal.c
    old = select(c.row_id).where(c.monitor_id == monitor, c.arrived < before)
    connection.execute(delete(t.journal).where(c.monitor_id == monitor, c.row_id.in_(old)))
