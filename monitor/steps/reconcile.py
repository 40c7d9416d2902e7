"""Holds the stored rows against today's settings, which may have changed since they were read."""

from dataclasses import replace

import pyarrow as pa
from sqlalchemy import Connection

from monitor.core.errors import InputError
from monitor.core.rows import ID, LABEL, TIME
from monitor.core.values import as_ids, as_text, match_names, plain
from monitor.job import Job
from monitor.store import chunks, monitors
from monitor.store.chunks import LABELS, PREDICTIONS, Chunk
from monitor.store.database import Database

AFTER_PRUNING = (
    "Rows that keep_rows pruned cannot be cut again. Change it back, or give the monitor a new name."
)


def reconcile(job: Job, db: Database) -> None:
    with db.read() as connection:
        status = monitors.get(connection, job.id)
        if status.windowing != str(job.settings.windowing):
            cure = AFTER_PRUNING if status.pruned_before else f"Run `monitor rebuild {job.name}`."
            raise InputError(f"The window or zone changed. {cure}")
        if job.reconciled:
            return
        keys = chunks.windows(connection, job.id)
        oldest = _predictions(connection, job, keys[0]) if keys else []
    if oldest:
        _require_same_ids(job, oldest[0].rows)
        if "labels" not in job.sources and _column(oldest[0].rows, job.settings.columns.label):
            for key in reversed(keys):  # The oldest last, so that a crash leaves the sign above.
                with db.write() as connection:
                    _take_labels(connection, job, key)
    job.reconciled = True


def _require_same_ids(job: Job, rows: pa.Table) -> None:
    """Under other ids, a row that is read again would be stored twice."""
    name = job.settings.columns.id
    if name is None:
        same = "#" in rows[ID][0].as_py()
    else:  # A column that the old rows lack has only been renamed.
        stored = _column(rows, name)
        same = stored is None or as_ids(rows[stored]).equals(plain(rows[ID]))
    if not same:
        raise InputError(
            f'columns.id changed, but the stored rows have ids such as "{rows[ID][0]}". '
            "Change it back, or give the monitor a new name to read its sources afresh."
        )


def _take_labels(connection: Connection, job: Job, window: int) -> None:
    """The label's column was named only after these rows were stored, as an ordinary column."""
    for chunk in _predictions(connection, job, window):
        if name := _column(chunk.rows, job.settings.columns.label):
            label = as_text(chunk.rows[name])
            labels = pa.table({ID: chunk.rows[ID], LABEL: label, TIME: pa.repeat(0, len(label))})
            chunks.add(connection, job.id, Chunk(window, LABELS, labels.filter(label.is_valid())))
            chunks.replace(connection, job.id, [chunk], replace(chunk, rows=chunk.rows.drop_columns(name)))


def _predictions(connection: Connection, job: Job, window: int) -> list[Chunk]:
    return chunks.load(connection, job.id, window, kind=PREDICTIONS)


def _column(rows: pa.Table, wanted: str) -> str | None:
    """The column that goes by that name, as it is spelt in `rows`."""
    return dict(zip(match_names(rows.column_names, [wanted]), rows.column_names, strict=True)).get(wanted)
