"""Stored rows for pages and reports: a sample of a period, all of it, or one row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.settings import Columns
from monitor.core.attribution.explained import Explained
from monitor.core.data.samples import sample_by_id
from monitor.core.data.tables import ID, LABEL, TIME
from monitor.core.data.values import array_of, as_ids, as_text, stack
from monitor.core.data.windowing import to_key
from monitor.core.errors import InputError
from monitor.core.stats.rows import Rows
from monitor.core.stats.series import MOST_SAMPLED, Series, sample_size
from monitor.core.stats.window import Window
from monitor.store import chunks, ids
from monitor.store import series as stored
from monitor.store.joining import concatenate, current_labels, join, rows_of, with_labels
from monitor.store.monitor_store import MonitorStore

# The most that is read for a sample, between these numbers of windows.
READ_ROWS, READ_CELLS, FEWEST_WINDOWS, MOST_WINDOWS = 120_000, 4_000_000, 7, 170


@dataclass(frozen=True)
class Samples:
    store: MonitorStore
    columns: Columns
    segment: str = ""
    only: Sequence[str] = ()  # If these are the only inputs wanted, a wide table can give more rows.

    def of_reference(self, series: Series) -> Rows:
        with self.store.read() as connection:
            positions, explained = stored.reference_sample(connection, series.id)
            table = self._narrowed(stored.reference_rows(connection, series.id)).take(positions)
        inside = self._in_segment(table)
        # An earlier model may have served them.
        return replace(self._rows(table.filter(inside), explained[inside], series), logged=None)

    def of_windows(self, series: Series, windows: Sequence[Window]) -> Rows | None:
        """From windows that are spread over the period, in proportion to their size."""
        wanted = MOST_SAMPLED if self.only else sample_size(series)
        tables, parts = [], []
        with self.store.read() as connection:
            kept = {
                size.window: size.rows
                for size in chunks.sizes(connection, self.store.id, series_id=series.id)
            }
            windows = [window for window in windows if to_key(window.start) in kept]
            stored_rows = sum(kept[to_key(window.start)] for window in windows)
            part = min(READ_ROWS, READ_CELLS / len(series.features)) / max(stored_rows, 1)
            windows = _spread(windows, int(np.clip(part * len(windows), FEWEST_WINDOWS, MOST_WINDOWS)))
            rate = wanted / max(sum(window.rows for window in windows), 1)
            for window in windows:
                loaded = chunks.load(connection, self.store.id, to_key(window.start))
                labels = current_labels(loaded)
                for chunk in loaded:
                    if chunk.series_id == series.id and (explained := chunk.explained):
                        table = self._narrowed(chunk.rows)
                        inside = self._in_segment(table)
                        chosen = inside & np.isfinite(explained.coupled[:, 0] + explained.output.sum(axis=1))
                        chosen[chosen] = sample_by_id(
                            table[ID].filter(chosen), math.ceil(rate * inside.sum())
                        )
                        tables.append(with_labels(table.filter(chosen), labels))
                        parts.append(explained[chosen])
        return self._rows(stack(tables), concatenate(parts), series) if tables else None

    def every_row(self, since: datetime, until: datetime) -> Iterator[tuple[Rows, Series]]:
        """A window and series at a time, so that memory does not grow with the period."""
        with self.store.read() as connection:
            keys = chunks.windows(connection, self.store.id, before=to_key(until))
        for key in (key for key in keys if key >= to_key(since)):
            with self.store.read() as connection:
                loaded = chunks.load(connection, self.store.id, key)
                served = sorted({chunk.series_id for chunk in loaded if chunk.series_id})
                models = [self.store.series(connection, one) for one in served]
            for series in models:
                rows = join(loaded, series, self.columns)
                yield rows[self._in_segment(rows.table)], series

    def row(self, row_id: str, monitor: str) -> tuple[Rows, Series]:
        wanted, store = as_ids(array_of([row_id])), self.store
        with store.read() as connection:
            loaded = []
            if wanted[0].is_valid and "\0" not in row_id:
                loaded = chunks.load(
                    connection, store.id, int(ids.windows_of(connection, store.id, wanted)[0])
                )
            for chunk in loaded:
                flags = np.asarray(pc.is_in(chunk.rows[ID], wanted))
                if chunk.series_id and flags.any():
                    series = store.series(connection, chunk.series_id)
                    labels = [other for other in loaded if other.kind == chunks.LABELS]
                    return join([chunk.part(flags), *labels], series, self.columns), series
            example = ids.example(connection, store.id)
        hint = f' Its ids look like "{example}".' if example else ""
        raise InputError(f'"{monitor}" has no explained row with the id "{row_id}".{hint}')

    def _rows(self, table: pa.Table, explained: Explained, series: Series) -> Rows:
        return rows_of(table, explained, series.features, series.labels, self.columns)

    def _narrowed(self, table: pa.Table) -> pa.Table:
        wanted = {ID, TIME, LABEL, *self.only, *self.columns.reserved, self.segment.partition("=")[0]}
        return table.select([name for name in table.column_names if name in wanted]) if self.only else table

    def _in_segment(self, table: pa.Table) -> np.ndarray:
        column, _, value = self.segment.partition("=")
        if column not in table.column_names:
            return np.full(len(table), not self.segment)
        return np.asarray(pc.equal(as_text(table[column]), value).fill_null(False))


def _spread(windows: Sequence[Window], count: int) -> Sequence[Window]:
    """One at random from each of `count` stretches. An even step could land on one weekday."""
    if len(windows) <= count:
        return windows
    rng = np.random.default_rng(0)
    return [windows[rng.choice(stretch)] for stretch in np.array_split(np.arange(len(windows)), count)]
