"""One version of a Delta table: its live files, as `deltalake` lists them, and their rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from monitor_plugins.sources.parquet import batches, open_parquet

PHYSICAL_NAME = b"delta.columnMapping.physicalName"


@dataclass(frozen=True)
class DataFile:
    name: str
    deletions: str  # which deletion vector hides some of its rows
    action: dict[str, Any] = field(compare=False)  # its entry in the table's log


class Snapshot:
    """Files are read one by one, because a scan by `deltalake` has no fixed order to carry on in."""

    def __init__(self, table: Any, store: Any, folder: str) -> None:
        self._table, self._store, self._folder = table, store, folder
        self.schema = pa.schema(table.schema().to_arrow())
        actions = pa.table(table.get_add_actions()).to_pylist()
        actions.sort(key=lambda action: (action["modification_time"], action["path"]))
        self.files = [DataFile(unquote(a["path"]), str(a.get("deletion_vector")), a) for a in actions]

    def exists(self, file: DataFile) -> bool:
        """VACUUM deletes the files that only old versions have."""
        return bool(self._store.exists(self._path(file)))

    def may_hold(self, file: DataFile, column: str, values: pa.Array) -> bool:
        """By the range in the log. Only that of integers is sure to be exact."""
        stored = _physical(self.schema.field(column))
        low, high = ((file.action.get(end) or {}).get(stored.name) for end in ("min", "max"))
        if not pa.types.is_integer(stored.type) or low is None or high is None:
            return True
        numbers = np.asarray(values.drop_null().cast(pa.int64()))
        return bool(((numbers >= low) & (numbers <= high)).any())

    def rows(self, file: DataFile, size: int, start: int = 0) -> Iterator[tuple[pa.Table, int, int]]:
        """The live rows from `start` on, with the places in the file where each batch starts and ends."""
        hidden = self._hidden(file)
        with self._store.open(self._path(file)) as source:
            for stored in batches(open_parquet(source), size, start):
                end = start + len(stored)
                columns = [_column(stored, wanted, file) for wanted in self.schema]
                table = pa.table(columns, self.schema.names)
                yield (
                    table.filter(~np.isin(np.arange(start, end), hidden)) if len(hidden) else table,
                    start,
                    end,
                )
                start = end

    def _path(self, file: DataFile) -> str:
        # A shallow clone names its files in full.
        return file.name if ":/" in file.name else f"{self._folder}/{file.name}"

    def _hidden(self, file: DataFile) -> np.ndarray:
        if not file.action.get("deletion_vector"):
            return np.zeros(0, np.int64)
        [live] = [mask for address, mask in self._masks.items() if unquote(address).endswith(file.name)]
        return np.flatnonzero(~np.asarray(live.values))

    @cached_property
    def _masks(self) -> dict[str, pa.ListScalar]:
        vectors = pa.table(self._table.deletion_vectors())
        return dict(zip(vectors["filepath"].to_pylist(), vectors["selection_vector"], strict=True))


def _column(stored: pa.Table, wanted: pa.Field, file: DataFile) -> pa.Array:
    physical = _physical(wanted)
    if physical.name in stored.column_names:
        return stored[physical.name].combine_chunks().cast(physical.type).view(wanted.type)
    # A partition's value, or null for a column that was added later.
    value = (file.action.get("partition") or {}).get(wanted.name)
    return pa.repeat(pa.scalar(value, wanted.type), len(stored))


def _physical(logical: pa.Field) -> pa.Field:
    """With column mapping, files name a column otherwise than the table does, so that it can be renamed."""
    kind = logical.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_physical, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_physical(kind.key_field), _physical(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_physical(kind.value_field))
    name = (logical.metadata or {}).get(PHYSICAL_NAME, logical.name.encode())
    return pa.field(name.decode(), kind, logical.nullable)
