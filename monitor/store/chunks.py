"""Stored predictions, their explanations and labels, by window."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, Row, bindparam, delete, func, select, update

from monitor.core.attribution.explained import Explained
from monitor.store import tables as t
from monitor.store.packing import pack, pack_table, unpack, unpack_table

PREDICTIONS, LABELS = "predictions", "labels"


@dataclass(frozen=True)
class Chunk:
    window: int
    kind: str
    rows: pa.Table
    version: str = ""
    series_id: int | None = None
    explained: Explained | None = None
    id: int | None = None

    def part(self, rows: np.ndarray) -> "Chunk":
        """The flagged rows, as a chunk that is not stored yet."""
        explained = self.explained and self.explained[rows]
        return dataclasses.replace(self, rows=self.rows.filter(rows), explained=explained, id=None)


class Size(NamedTuple):
    window: int
    version: str
    rows: int


def add(connection: Connection, monitor: int, chunk: Chunk) -> None:
    """Store a chunk, unless it is empty, and mark its window dirty."""
    mark_dirty(connection, monitor, chunk.window)
    if not len(chunk.rows):
        return
    fields = {name: getattr(chunk, name) for name in ("window", "kind", "version", "series_id")}
    fields |= {"monitor_id": monitor, "rows": len(chunk.rows)}
    fields |= {} if chunk.id is None else {"id": chunk.id}
    chunk_id = connection.execute(_ADD_CHUNK, fields).scalar_one()
    parts = [{"chunk_id": chunk_id, "part": "rows", "data": pack_table(chunk.rows)}]
    if chunk.explained is not None:
        parts.append(_explained_part(chunk_id, chunk.explained))
    connection.execute(_ADD_BLOB, parts)


def set_explained(
    connection: Connection, monitor: int, chunk: Chunk, series: int, explained: Explained
) -> None:
    mark_dirty(connection, monitor, chunk.window)
    connection.execute(_SET_SERIES, {"chunk": chunk.id, "series": series})
    connection.execute(_ADD_BLOB, _explained_part(chunk.id, explained))


def _explained_part(chunk_id: int | None, explained: Explained) -> dict[str, Any]:
    # Feature by feature, as the kernel writes them and the statistics read them.
    arrays = [explained.output, explained.shap.T, explained.coupled.T]
    return {"chunk_id": chunk_id, "part": "explained", "data": pack(arrays, compress=False)}


def replace(connection: Connection, monitor: int, old: Sequence[Chunk], new: Chunk) -> None:
    """`new` takes the place of the last of `old` in the order of arrival."""
    for chunk in old:
        connection.execute(delete(t.chunks).filter_by(id=chunk.id))
    add(connection, monitor, dataclasses.replace(new, id=old[-1].id))


def load(
    connection: Connection, monitor: int, window: int, explained: bool = True, **filters: Any
) -> list[Chunk]:
    """A window's chunks in order of arrival; `filters` are columns of `chunks`."""
    query = _LOAD.where(*(t.chunks.c[name] == value for name, value in filters.items()))
    if not explained:
        query = query.where(t.blobs.c.part == "rows")
    parts: dict[int, tuple[Row[Any], dict[str, bytes]]] = {}
    for row in connection.execute(query, {"monitor": monitor, "key": window}):
        parts.setdefault(row.id, (row, {}))[1][row.part] = row.data
    chunks = []
    for _, (row, data) in sorted(parts.items()):
        values = None
        if "explained" in data:
            output, shap, coupled = unpack(data["explained"])
            values = Explained(output, shap.T, coupled.T)
        rows = unpack_table(data["rows"])
        chunks.append(Chunk(window, row.kind, rows, row.version, row.series_id, values, row.id))
    return chunks


def sizes(connection: Connection, monitor: int, **filters: Any) -> list[Size]:
    """How many predictions are stored by window and version, oldest first."""
    c = t.chunks.c
    query = select(c.window, c.version, func.sum(c.rows)).filter_by(
        monitor_id=monitor, kind=PREDICTIONS, **filters
    )
    rows = connection.execute(query.group_by(c.window, c.version).order_by(c.window, c.version))
    return [Size(window, version, int(count)) for window, version, count in rows]


def windows(connection: Connection, monitor: int, before: int | None = None) -> list[int]:
    query = select(t.chunks.c.window).distinct().filter_by(monitor_id=monitor)
    if before is not None:
        query = query.where(t.chunks.c.window < before)
    return sorted(connection.scalars(query))


def unexplain(connection: Connection, monitor: int, series: int) -> None:
    """Drop a series' explanations, so that its rows are explained again."""
    of_series = select(t.chunks.c.id).filter_by(monitor_id=monitor, kind=PREDICTIONS, series_id=series)
    connection.execute(delete(t.blobs).where(t.blobs.c.chunk_id.in_(of_series), t.blobs.c.part != "rows"))
    connection.execute(update(t.chunks).where(t.chunks.c.id.in_(of_series)).values(series_id=None))


def mark_dirty(connection: Connection, monitor: int, window: int, duplicates: int = 0) -> None:
    values = {"monitor": monitor, "key": window, "more": duplicates}
    if not connection.execute(_MARK_DIRTY, values).rowcount:
        fields = {"monitor_id": monitor, "window": window, "dirty": True, "duplicates": duplicates}
        connection.execute(t.arrivals.insert(), fields)


def drop_window(connection: Connection, monitor: int, window: int) -> None:
    for table in (t.chunks, t.arrivals):
        connection.execute(delete(table).filter_by(monitor_id=monitor, window=window))


def dirty(connection: Connection, monitor: int) -> list[tuple[int, int]]:
    """(window, duplicates seen in it), oldest first."""
    query = select(t.arrivals.c.window, t.arrivals.c.duplicates).order_by(t.arrivals.c.window)
    rows = connection.execute(query.filter_by(monitor_id=monitor, dirty=True))
    return [(window, duplicates) for window, duplicates in rows]


def mark_clean(connection: Connection, monitor: int, window: int) -> None:
    connection.execute(_MARK_CLEAN, {"monitor": monitor, "key": window})


# Built once: these run for every window of a backlog.
_ADD_CHUNK = t.chunks.insert().returning(t.chunks.c.id)
_ADD_BLOB = t.blobs.insert()
_SET_SERIES = (
    update(t.chunks).where(t.chunks.c.id == bindparam("chunk")).values(series_id=bindparam("series"))
)
_LOAD = (
    select(t.chunks, t.blobs.c.part, t.blobs.c.data)
    .join(t.blobs)
    .where(t.chunks.c.monitor_id == bindparam("monitor"), t.chunks.c.window == bindparam("key"))
)
_ARRIVAL = update(t.arrivals).where(
    t.arrivals.c.monitor_id == bindparam("monitor"), t.arrivals.c.window == bindparam("key")
)
_MARK_DIRTY = _ARRIVAL.values(dirty=True, duplicates=t.arrivals.c.duplicates + bindparam("more"))
_MARK_CLEAN = _ARRIVAL.values(dirty=False)
