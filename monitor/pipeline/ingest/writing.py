"""Puts predictions and labels into the store, and takes them out, within one transaction."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection

from monitor.config.settings import MonitorSettings
from monitor.core.data.tables import ID, TIME
from monitor.core.data.windowing import Windowing, from_micros, to_key
from monitor.pipeline.ingest.upsert import (
    Arrival,
    store_labels,
    store_predictions,
    take_labels,
    take_predictions,
)
from monitor.store import held, inbox
from monitor.store.chunks import PREDICTIONS, Chunk

# How far a writer's clock may be ahead of ours.
CLOCK_SKEW = timedelta(minutes=10)

log = logging.getLogger(__name__)


def horizon(windowing: Windowing, now: datetime) -> int:
    """The key of the first window that has not begun. A row in it would pass for the newest."""
    return to_key(windowing.end_of(windowing.start_of(now + CLOCK_SKEW)))


@dataclass(frozen=True)
class Writer:
    connection: Connection
    monitor: int
    settings: MonitorSettings
    now: datetime
    stream: str
    origin: str

    def put(self, kind: str, rows: pa.Table, arrival: Arrival) -> None:
        """Rows that are dated in the future are held until their time."""
        early = np.asarray(rows[TIME]) >= horizon(self.settings.windowing, self.now) * 1_000_000
        if early.any():
            waiting, rows = rows.filter(early), rows.filter(~early)
            held.add(self.connection, self.monitor, kind, waiting)
            pairs = zip(waiting[ID].to_pylist(), waiting[TIME].to_pylist(), strict=True)
            self.set_aside(
                "future", [json.dumps({"id": i, "time": from_micros(t).isoformat()}) for i, t in pairs]
            )
        if not len(rows):
            return
        if kind == PREDICTIONS:
            store_predictions(self.connection, self.monitor, self.settings, rows, arrival, self.now)
        else:
            store_labels(self.connection, self.monitor, rows, arrival, self.now)

    def take(self, kind: str, ids: pa.Array) -> list[Chunk]:
        """Remove and return the rows with these ids, in order of arrival."""
        take = take_predictions if kind == PREDICTIONS else take_labels
        stored = take(self.connection, self.monitor, ids, self.now)
        return stored + [
            Chunk(0, kind, rows) for rows in held.take_ids(self.connection, self.monitor, kind, ids)
        ]

    def set_aside(self, reason: str, rows: Sequence[str]) -> None:
        name, mask = self.settings.name, reason in inbox.RAW_REASONS and bool(self.settings.columns.ignore)
        place = self.connection, self.monitor, self.stream, self.origin
        if count := inbox.reject(*place, reason, rows, self.now, mask):
            message = "%s: set aside %d rows of %s (%s); see `monitor rejected %s`."
            log.warning(message, name, count, self.origin, reason, name)
