"""Puts a request together with its response, where they are logged apart. Either may come first."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.settings import MonitorSettings
from monitor.core.data.envelopes import HALF, PAIR, REQUEST, RESPONSE
from monitor.core.data.nested import as_record
from monitor.core.data.tables import ID, TIME
from monitor.core.data.values import as_text, coalesced, plain, stack, without
from monitor.pipeline.ingest.writing import Writer
from monitor.store import held, inbox
from monitor.store.chunks import PREDICTIONS
from monitor.store.monitor_store import MonitorStore

# Long enough for two logs that are each shipped once a day.
PATIENCE = timedelta(days=2)


@dataclass(frozen=True)
class Pairing:
    keys: pa.Array  # of the halves that were waiting, and were looked at
    unpaired: pa.Table


def pair(
    records: pa.Table, waiting: Callable[[pa.Array], pa.Table | None]
) -> tuple[pa.Table, Pairing | None]:
    """The whole records. A request keeps its place, and takes from its response what it lacks."""
    is_half = pc.and_(records[HALF].is_valid(), records[PAIR].is_valid())
    if not pc.any(is_half).as_py():
        return records, None
    earlier = waiting(as_text(records[PAIR].filter(is_half)))
    both = stack([without(earlier, [ID, TIME]), records]) if earlier else records
    keys, half = as_text(both[PAIR]), np.array(both[HALF].to_pylist(), object)
    half[np.asarray(keys.is_null())] = None
    requests, responses = half == REQUEST, half == RESPONSE
    # The last response, if it was sent twice.
    last_first = np.flatnonzero(responses)[::-1]
    found = pc.if_else(requests, pc.index_in(keys, keys.take(last_first)), None)
    answered = np.asarray(found.is_valid())
    partner = both.take(pa.array(last_first).take(found))
    merged = pa.table(
        [coalesced(*columns) for columns in zip(both.columns, partner.columns, strict=True)],
        both.column_names,
    )
    used = np.asarray(pc.is_in(keys, keys.filter(answered)))
    pairing = Pairing(
        plain(earlier[ID]) if earlier else keys[:0], both.filter((requests | responses) & ~used)
    )
    return merged.filter(answered | ~(requests | responses)), pairing


def keep(writer: Writer, pairing: Pairing) -> None:
    if len(pairing.keys):
        held.take_ids(writer.connection, writer.monitor, held.HALVES, pairing.keys)
    if halves := pairing.unpaired:
        arrived = pa.repeat(_micros(writer.now), len(halves))
        halves = halves.append_column(ID, as_text(halves[PAIR])).append_column(TIME, arrived)
        held.add(writer.connection, writer.monitor, held.HALVES, halves)


def give_up(store: MonitorStore, settings: MonitorSettings) -> None:
    """Set aside the halves that have waited too long, such as requests that failed."""
    now = datetime.now(UTC)
    with store.read() as connection:
        overdue = held.due(connection, store.id, [held.HALVES], _micros(now - PATIENCE))
    for batch in overdue:
        with store.write() as connection:
            halves = without(held.take(connection, batch)[1], [ID, TIME])
            writer = Writer(connection, store.id, settings, now, PREDICTIONS, "the requests and responses")
            writer.set_aside(inbox.UNPAIRED, [as_record(halves, at) for at in range(len(halves))])


def _micros(time: datetime) -> int:
    return int(time.timestamp() * 1e6)
