"""Rows that a source may take back, such as a last line that its writer may not have finished.

While an id has such a row, the journal keeps all that is said of that id. Taking the row back is then
a matter of clearing the id, and saying the rest again.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.core.data.tables import ID, TIME, row_digests
from monitor.core.data.values import canonical_ids, plain
from monitor.pipeline.ingest.upsert import Arrival
from monitor.pipeline.ingest.writing import Writer
from monitor.store import chunks, journal
from monitor.store.chunks import LABELS, PREDICTIONS
from monitor.store.journal import Entry


def record(writer: Writer, kind: str, rows: pa.Table, key: str | None) -> None:
    """Note rows that are about to be stored: provisional ones under their `key`, and any with their ids."""
    connection, monitor = writer.connection, writer.monitor
    watched = journal.ids(connection, monitor, kind)
    if key is None and not len(watched):
        return
    ids = _ids(kind, rows)
    for row_id in pc.unique(ids if key else ids.filter(pc.is_in(ids, watched))).to_pylist():
        if pc.index(watched, row_id).as_py() < 0:
            for chunk in writer.take(kind, pa.array([row_id])):
                earlier = Entry(kind, row_id, chunk.rows, None, chunk.series_id, chunk.explained)
                journal.add(connection, monitor, earlier, writer.now)
                _put_back(writer, earlier)
        journal.add(
            connection, monitor, Entry(kind, row_id, rows.filter(pc.equal(ids, row_id)), key), writer.now
        )


def withdraw(writer: Writer, keys: Sequence[str], incoming: dict[str, pa.Table]) -> dict[str, pa.Table]:
    """Take back the rows that were given under these keys. Returns what is left of `incoming`, by kind."""
    connection, incoming = writer.connection, dict(incoming)
    for kind, row_id in journal.provisional_ids(connection, writer.monitor, keys):
        entries = journal.entries(connection, writer.monitor, kind, row_id)
        withdrawn = [entry for entry in entries if entry.key in keys]
        # A line that turns out to have been whole must not come again after a correction of it.
        if (
            withdrawn[-1] is not entries[-1]
            and (again := _repeat(withdrawn[-1], incoming.get(kind))) is not None
        ):
            incoming[kind] = incoming[kind].filter(np.arange(len(incoming[kind])) != again)
            journal.confirm(connection, withdrawn.pop())
        kept = [entry for entry in entries if not any(entry is one for one in withdrawn)]
        if withdrawn:
            writer.take(kind, pa.array([row_id]))
            for entry in kept:
                _put_back(writer, entry)
        still_provisional = any(entry.key not in (None, *keys) for entry in kept)
        journal.remove(connection, withdrawn if still_provisional else entries)
    return incoming


def _ids(kind: str, rows: pa.Table) -> pa.Array:
    """A label takes on the spelling of its prediction's id, which may come later."""
    return canonical_ids(plain(rows[ID])) if kind == LABELS else plain(rows[ID])


def _repeat(entry: Entry, rows: pa.Table | None) -> int | None:
    """The position of the first row with the entry's id, if it says the same."""
    first = -1 if rows is None else pc.index(_ids(entry.kind, rows), entry.row_id).as_py()
    if rows is None or first < 0:
        return None
    return first if row_digests(rows.slice(first, 1))[0] == row_digests(entry.rows)[0] else None


def _put_back(writer: Writer, entry: Entry) -> None:
    writer.put(entry.kind, entry.rows, Arrival(reread=True))
    if entry.series_id and entry.explained:
        [window] = writer.settings.windowing.keys(np.asarray(entry.rows[TIME])).tolist()
        for chunk in chunks.load(writer.connection, writer.monitor, window, kind=PREDICTIONS, series_id=None):
            if chunk.rows[ID].to_pylist() == [entry.row_id]:
                chunks.set_explained(
                    writer.connection, writer.monitor, chunk, entry.series_id, entry.explained
                )
