"""Takes columns that are now ignored out of what was stored before."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Column, Connection, Select, select, update

from monitor.core.data.values import name_key, without
from monitor.core.secrets import masked
from monitor.store import tables as t
from monitor.store.inbox import RAW_REASONS
from monitor.store.packing import pack_table, unpack_table


def scrub_window(connection: Connection, monitor: int, window: int, names: Sequence[str]) -> None:
    of_window = select(t.chunks.c.id).filter_by(monitor_id=monitor, window=window)
    _scrub(connection, t.blobs.c.data, t.blobs.c.chunk_id.in_(of_window) & (t.blobs.c.part == "rows"), names)


def scrub_the_rest(connection: Connection, monitor: int, names: Sequence[str]) -> None:
    for column in (t.inbox.c.data, t.held_rows.c.data, t.journal.c.data, t.series.c.reference):
        _scrub(connection, column, column.table.c.monitor_id == monitor, names)
    keys, c = set(map(name_key, names)), t.rejected_rows.c
    for row in connection.execute(select(c.id, c.reason, c.row).filter_by(monitor_id=monitor)).all():
        text = row.row
        if row.reason in RAW_REASONS:
            text = masked(text)
        elif row.reason != "too_old":  # That holds only an id.
            cells = {name: cell for name, cell in json.loads(text).items() if name_key(name) not in keys}
            text = json.dumps(cells, ensure_ascii=False)
        if text != row.row:
            connection.execute(update(t.rejected_rows).filter_by(id=row.id).values(row=text))


def _scrub(connection: Connection, column: Column[Any], where: Any, names: Sequence[str]) -> None:
    """`column` holds tables."""
    places: Select[Any] = select(*column.table.primary_key).where(where)
    for place in connection.execute(places).mappings().all():
        rows = unpack_table(connection.execute(select(column).filter_by(**place)).scalar_one())
        if (kept := without(rows, names)).num_columns < rows.num_columns:
            connection.execute(update(column.table).filter_by(**place).values({column: pack_table(kept)}))
