"""Deletes old rows, and only if `keep_rows` asks for it. Histories and incidents are never touched."""

from datetime import UTC, datetime, timedelta

import numpy as np

from monitor.core.rows import ID
from monitor.core.values import plain
from monitor.core.windowing import from_key, to_key
from monitor.job import Job
from monitor.store import chunks, ids, inbox, monitors, windows
from monitor.store.database import Database


def prune(job: Job, db: Database) -> None:
    keep, now = job.settings.keep_rows, datetime.now(UTC)
    if keep is None:
        return
    with db.read() as connection:
        spans = windows.spans(connection, job.id)
        if not spans or job.series(connection, spans[-1].id).provisional:
            return
        # From the newest window, not the clock: a pause in traffic must not empty the store.
        newest = min(spans[-1].last, now)
        if isinstance(keep, timedelta):
            cut = to_key(job.settings.windowing.start_of(newest - keep))
        else:
            sizes = chunks.sizes(connection, job.id)[::-1]
            total = np.cumsum([rows for _, _, rows in sizes])
            cut = sizes[min(int(np.searchsorted(total, keep)), len(sizes) - 1)][0] if sizes else 0
        unfinished = [key for key, _ in chunks.dirty(connection, job.id)[:1]]
        unfinished += [key for key, _, _ in chunks.sizes(connection, job.id, series_id=None)[:1]]
        old = chunks.windows_before(connection, job.id, min(cut, to_key(newest), *unfinished))
    for key in old:
        with db.write() as connection:
            for chunk in chunks.load(connection, job.id, key, False, kind=chunks.PREDICTIONS):
                ids.forget(connection, job.id, plain(chunk.rows[ID]))
            chunks.drop_window(connection, job.id, key)
            monitors.change(connection, job.id, pruned_before=key + 1)
    if old:
        age = now - (newest - from_key(cut))
        with db.write() as connection:
            monitors.count(connection, job.id, early_labels=-ids.drop_early(connection, job.id, age))
            inbox.drop_rejected(connection, job.id, age)
