"""Takes pushed rows into the inbox, where the monitor's next poll finds them."""

from typing import Any

from fastapi import HTTPException
from pydantic_core import from_json

from monitor.config.settings import MonitorSettings
from monitor.core.data.inputs import require_columns
from monitor.core.data.values import match_names, table_of_records
from monitor.core.errors import InputError
from monitor.runtime.reading import tidy
from monitor.store import inbox
from monitor.store.database import Database
from monitor.store.monitor_store import MonitorStore
from monitor.store.packing import pack_table

MAX_ROWS, MAX_CELLS = 100_000, 20_000_000


def store_push(settings: MonitorSettings, db: Database, stream: str, body: bytes) -> int:
    rows = _records(body)
    if not rows:
        return 0
    table = table_of_records(rows)
    columns = settings.columns
    keys = {"predictions": [columns.id, columns.time], "labels": [columns.id, columns.label], "reference": []}
    needed = [name for name in keys[stream] if name]
    require_columns(match_names(table.column_names, needed), needed, "The batch")

    monitor = MonitorStore.open(db, settings).id
    data = pack_table(tidy(table, columns, ()))  # Ignored columns must not reach even the inbox.
    with db.write() as connection:
        inbox.push(connection, monitor, stream, len(rows), data)
    return len(rows)


def _records(body: bytes) -> list[dict[str, Any]]:
    try:
        if body.lstrip().startswith(b"["):
            rows = from_json(body)
        else:
            rows = [from_json(line) for line in body.splitlines() if line.strip()]
    except ValueError as error:
        raise InputError(f"The body is not a JSON list, nor one JSON object per line: {error}.") from error
    if not all(isinstance(row, dict) for row in rows):
        raise InputError("Each row must be a JSON object.")
    if len(rows) > MAX_ROWS or len(rows) * len(set().union(*rows)) > MAX_CELLS:
        raise HTTPException(413, f"Send at most {MAX_ROWS:,} rows and {MAX_CELLS:,} cells at a time.")
    return rows
