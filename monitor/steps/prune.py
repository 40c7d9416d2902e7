"""Deletes old rows, and only if `keep_rows` asks for it. Histories and incidents are never touched."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from monitor.core.rows import ID
from monitor.core.values import plain
from monitor.core.windowing import from_key, to_key
from monitor.job import Job
from monitor.store import chunks, ids, inbox, monitors, windows
from monitor.store.database import Database


def prune(job: Job, db: Database) -> None:
    keep = job.settings.keep_rows
    if keep is None:
        return
    now = datetime.now(UTC)
    with db.read() as connection:
        spans = windows.spans(connection, job.id)
        if not spans or job.series(connection, spans[-1].id).provisional:
            return
        # From the newest window, not the clock: a pause in traffic must not empty the store.
        newest = min(spans[-1].last, now)
        cut = _oldest_kept(connection, job, keep, newest)
        unfinished = [window for window, _ in chunks.dirty(connection, job.id)]
        unfinished += [size.window for size in chunks.sizes(connection, job.id, series_id=None)]
        old = chunks.windows(connection, job.id, before=min(cut, to_key(newest), *unfinished))

    for key in old:
        with db.write() as connection:
            for chunk in chunks.load(connection, job.id, key, explained=False, kind=chunks.PREDICTIONS):
                ids.forget(connection, job.id, plain(chunk.rows[ID]))
            chunks.drop_window(connection, job.id, key)
            monitors.change(connection, job.id, pruned_before=key + 1)
    if old:
        # Rows that belong to no window go by when they arrived.
        arrived = now - (newest - from_key(cut))
        with db.write() as connection:
            monitors.count(connection, job.id, early_labels=-ids.drop_early(connection, job.id, arrived))
            inbox.drop_rejected(connection, job.id, arrived)


def _oldest_kept(connection: Connection, job: Job, keep: int | timedelta, newest: datetime) -> int:
    if isinstance(keep, timedelta):
        return to_key(job.settings.windowing.start_of(newest - keep))
    rows = 0
    for size in reversed(chunks.sizes(connection, job.id)):
        rows += size.rows
        if rows >= keep:
            return size.window
    return 0
