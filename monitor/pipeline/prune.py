"""Deletes old rows, and only if `keep_rows` asks for it. Histories and incidents are never touched."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from monitor.config.settings import MonitorSettings
from monitor.core.data.tables import ID
from monitor.core.data.values import plain
from monitor.core.data.windowing import Windowing, from_key, to_key
from monitor.store import chunks, ids, inbox, monitors, windows
from monitor.store.monitor_store import MonitorStore


def prune(store: MonitorStore, settings: MonitorSettings) -> None:
    keep = settings.keep_rows
    if keep is None:
        return
    now = datetime.now(UTC)
    with store.read() as connection:
        spans = windows.spans(connection, store.id)
        if not spans or store.series(connection, spans[-1].id).provisional:
            return
        # From the newest window, not the clock: a pause in traffic must not empty the store.
        newest = min(spans[-1].last, now)
        cut = _oldest_kept(connection, store.id, settings.windowing, keep, newest)
        unfinished = [window for window, _ in chunks.dirty(connection, store.id)]
        unfinished += [size.window for size in chunks.sizes(connection, store.id, series_id=None)]
        old = chunks.windows(connection, store.id, before=min(cut, to_key(newest), *unfinished))

    for key in old:
        with store.write() as connection:
            for chunk in chunks.load(connection, store.id, key, explained=False, kind=chunks.PREDICTIONS):
                ids.forget(connection, store.id, plain(chunk.rows[ID]))
            chunks.drop_window(connection, store.id, key)
            monitors.change(connection, store.id, pruned_before=key + 1)
    if old:
        # Rows that belong to no window go by when they arrived.
        arrived = now - (newest - from_key(cut))
        with store.write() as connection:
            monitors.count(connection, store.id, early_labels=-ids.drop_early(connection, store.id, arrived))
            inbox.drop_rejected(connection, store.id, arrived)


def _oldest_kept(
    connection: Connection, monitor: int, windowing: Windowing, keep: int | timedelta, newest: datetime
) -> int:
    if isinstance(keep, timedelta):
        return to_key(windowing.start_of(newest - keep))
    rows = 0
    for size in reversed(chunks.sizes(connection, monitor)):
        rows += size.rows
        if rows >= keep:
            return size.window
    return 0
