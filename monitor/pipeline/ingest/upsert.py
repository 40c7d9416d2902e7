"""Rows and labels go in by id, so that reading anything twice changes nothing.

Of two predictions with one id the later by time wins; of two labels, the later by
`columns.label_time`. On a tie, or with no such column, the last to arrive wins.
"""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection

from monitor.config.settings import MonitorSettings
from monitor.core.data.tables import ID, TIME, by_key, equal_rows, latest_per_id, split
from monitor.core.data.values import as_ids, distinct, plain, stack
from monitor.core.data.windowing import from_key
from monitor.core.errors import InputError
from monitor.store import chunks, ids, inbox, monitors
from monitor.store.chunks import LABELS, PREDICTIONS, Chunk
from monitor.store.joining import current_labels

# A window is summarised in memory. A larger one could end the process, and every monitor with it.
MAX_WINDOW_CELLS = 250_000_000


def store_predictions(
    connection: Connection,
    monitor: int,
    settings: MonitorSettings,
    table: pa.Table,
    again: bool,
    reread: bool,
    now: datetime,
) -> None:
    """`again`: ids that are stored already are no duplicates. `reread`: nor are repeats in `table`."""
    status = monitors.get(connection, monitor)
    keys = settings.windowing.keys(np.asarray(table[TIME]))
    if (old := keys < (status.pruned_before or 0)).any():
        # Their window's history is final, because the rows behind it are gone.
        if not reread:
            rows = table[ID].filter(old).to_pylist()
            inbox.reject(connection, monitor, PREDICTIONS, "keep_rows", "too_old", rows, now)
        table, keys = table.filter(~old), keys[~old]

    labels: list[pa.Table] = []  # that must find their rows again, or at last
    if not reread and ids.place_if_new(connection, monitor, _ids_by_window(table, keys)):
        monitors.count(connection, monitor, rows=len(table))
    else:
        kept, labels = _settle_repeats(connection, monitor, table, keys, again, reread)
        table, keys = table.filter(kept), keys[kept]
        for key, window_ids in _ids_by_window(table, keys):
            ids.place(connection, monitor, window_ids, key)
    if not len(table):
        return

    for key, in_window in split(table, keys):
        for version, part in _by_version(in_window, settings.columns.version):
            chunks.add(connection, monitor, Chunk(key, PREDICTIONS, part, version))
        if (status.rows + len(table)) * table.num_columns > MAX_WINDOW_CELLS:
            _require_room(connection, monitor, settings, key, table.num_columns)
    monitors.change(connection, monitor, predictions_arrived=now)

    if status.early_labels:
        labels.append(ids.take_early(connection, monitor, plain(table[ID])))
        monitors.count(connection, monitor, early_labels=-len(labels[-1]))
    if any(labels):
        store_labels(connection, monitor, stack(labels), reread=False, now=now)


def _ids_by_window(table: pa.Table, keys: np.ndarray) -> Iterator[tuple[int, pa.Array]]:
    return ((key, plain(part[ID])) for key, part in split(table.select([ID]), keys))


def _require_room(
    connection: Connection, monitor: int, settings: MonitorSettings, window: int, columns: int
) -> None:
    rows = sum(size.rows for size in chunks.sizes(connection, monitor, window=window))
    if rows * columns > MAX_WINDOW_CELLS:
        raise InputError(
            f"The window of {settings.windowing.show(from_key(window))} would hold over "
            f"{MAX_WINDOW_CELLS:,} cells ({rows:,} rows), so further rows stay unread. "
            f"Set a shorter `window`, and run `monitor rebuild {settings.name}`."
        )


def _settle_repeats(
    connection: Connection, monitor: int, table: pa.Table, keys: np.ndarray, again: bool, reread: bool
) -> tuple[np.ndarray, list[pa.Table]]:
    """Count repeated ids. Returns flags for the rows to store, and the labels of rows they replace."""
    kept = np.zeros(len(table), bool)
    homes = np.full(len(table), ids.UNKNOWN)
    kept[latest_per_id(table)] = True
    homes[kept] = ids.windows_of(connection, monitor, plain(table[ID]).filter(kept))
    known = homes != ids.UNKNOWN
    duplicate = (~kept & (not reread)) | (known & (not again))
    for key, rows in by_key(keys[duplicate]):
        chunks.mark_dirty(connection, monitor, key, duplicates=len(rows))
    monitors.count(connection, monitor, rows=int((kept & ~known).sum()), duplicates=int(duplicate.sum()))
    orphans = []
    for home, rows in by_key(homes):
        if home != ids.UNKNOWN:
            kept[rows], labels = _make_room(connection, monitor, home, table.take(rows))
            orphans += labels
    return kept, orphans


def _make_room(
    connection: Connection, monitor: int, window: int, incoming: pa.Table
) -> tuple[np.ndarray, list[pa.Table]]:
    """Take out of a window the rows that `incoming` replaces.

    Returns flags for the incoming rows that replace one, and the labels of those rows.
    """
    stored = chunks.load(connection, monitor, window)
    both = stack([*(chunk.rows for chunk in stored if chunk.kind == PREDICTIONS), incoming])
    old, new = both[: -len(incoming)], both[-len(incoming) :]
    old = old.take(pc.index_in(new[ID], plain(old[ID])))
    wins = ~equal_rows(old, new) & (np.asarray(new[TIME]) >= np.asarray(old[TIME]))
    leaving, labels = plain(new[ID]).filter(wins), []
    for chunk in stored if wins.any() else ():
        leaves = np.asarray(pc.is_in(chunk.rows[ID], leaving))
        if leaves.any():
            labels += [chunk.rows.filter(leaves)] if chunk.kind == LABELS else []
            chunks.replace(connection, monitor, [chunk], chunk.part(~leaves))
    if wins.any():
        ids.forget(connection, monitor, leaving)
    return wins, labels


def store_labels(connection: Connection, monitor: int, labels: pa.Table, reread: bool, now: datetime) -> None:
    fresh = False
    if reread:  # Only the last label of each id can be compared with what is stored.
        labels = labels.take(latest_per_id(labels))
    for home, part in split(labels, ids.windows_of(connection, monitor, plain(labels[ID]))):
        if home == ids.UNKNOWN:
            before = ids.take_early(connection, monitor, plain(part[ID]))
            part = stack([before, part])
            part = part.take(latest_per_id(part))
            ids.keep_early(connection, monitor, part, now)
            monitors.count(connection, monitor, early_labels=len(part) - len(before))
            continue
        if reread and (known := current_labels(chunks.load(connection, monitor, home, kind=LABELS))):
            part = part.filter(~equal_rows(known.take(pc.index_in(part[ID], plain(known[ID]))), part))
        if len(part):
            chunks.add(connection, monitor, Chunk(home, LABELS, part))
            fresh = True
    if fresh:
        monitors.change(connection, monitor, labels_arrived=now)


def _by_version(table: pa.Table, column: str | None) -> list[tuple[str, pa.Table]]:
    if column is None:
        return [("", table)]
    versions, positions = distinct(as_ids(table[column]))
    return [(versions[index], part) for index, part in split(table, positions)]
