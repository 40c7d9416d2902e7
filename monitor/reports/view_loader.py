"""Builds a `View` from the store. It only reads, and takes no lock, so polling never waits for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
from sqlalchemy import Connection

from monitor.config.loading import build
from monitor.core.attribution.attributor import Attributor
from monitor.core.data.durations import format_duration
from monitor.core.data.samples import sample_by_id, shuffled
from monitor.core.data.tables import ID
from monitor.core.data.values import array_of, as_ids, stack
from monitor.core.data.windowing import to_key
from monitor.core.errors import InputError, NotApplicable
from monitor.core.history import memory
from monitor.core.incidents import Incident
from monitor.core.presentation.trace import make_trace
from monitor.core.presentation.view import Period, View
from monitor.core.stats.rows import Rows
from monitor.core.stats.series import Series, sample_size
from monitor.core.stats.window import Window, of_group
from monitor.runtime.job import Job
from monitor.store import chunks, ids, incidents, monitors, windows
from monitor.store import series as stored
from monitor.store.database import Database
from monitor.store.joining import concatenate, current_labels, join, rows_of, with_labels
from monitor.store.monitor_store import MonitorStore

MAX_DRAWN_WINDOWS = 10_000
# Rows read for a sample, as a multiple of its size, between these numbers of windows.
READ_FACTOR, FEWEST_WINDOWS, MOST_WINDOWS = 30, 7, 170
STATS_CELLS = 60_000


@dataclass(frozen=True)
class Viewer:
    job: Job
    db: Database

    @cached_property
    def store(self) -> MonitorStore:
        """Empty, if the monitor has never been polled."""
        with self.db.read() as connection:
            row = monitors.find(connection, self.job.name)
        return MonitorStore(self.db, row.id if row else 0)

    def view(
        self,
        period: timedelta = timedelta(days=7),
        shown: timedelta | None = None,
        incident: Incident | None = None,
        segment: str | None = None,
        row: str | None = None,
    ) -> View:
        """The newest `period` against the reference, or an incident's before and after.

        `shown` is how much history to draw; `segment`, as `column=value`, narrows that history.
        """
        job, store, windowing = self.job, self.store, self.job.settings.windowing
        with self.db.read() as connection:
            status = monitors.find(connection, job.name)
            spans = windows.spans(connection, store.id)
            if not spans:
                raise NotApplicable((status and status.error) or "No predictions have been stored yet.")
            span = next((s for s in spans if incident and s.id == incident.series_id), spans[-1])
            series = store.series(connection, span.id)
            # `after` runs from start to end, and the charts from first to last.
            end = windowing.end_of(span.last)
            start = _period_start(connection, span, windowing.start_of(end - period))
            first, last = end - shown if shown else None, None
            before = self._reference(series)
            if incident and incident.series_id:
                start, end = incident.onset, min(end, incident.last_seen)
                context = min(max(2 * (end - start), 45 * windowing.size), 400 * windowing.size)
                first, last = start - context, end + 14 * windowing.size
                spans = [span]
                if span.first < start:
                    before = self._period("before", series, start - 30 * windowing.size, start)
            parts = [(s.names, self._drawn(connection, s.id, first, last, segment)) for s in spans]
            if not any(drawn for _, drawn in parts):
                raise NotApplicable("No window in this range has rows.")
            trace = make_trace(parts, windowing)
            found = incidents.find(connection, store.id, lasting_past=start)
            pipeline = monitors.status(connection, store.id, job.settings)
        later = sorted(spans, key=lambda s: (s.first, s.id))[1:]
        return View(
            monitor=job.name,
            series=series,
            windowing=windowing,
            status=pipeline,
            trace=trace,
            versions=[(s.first, s.version or "new model") for s in later if s.first >= trace.starts[0]],
            incidents=[one for one in found if not one.resolved or one.resolved >= start],
            before=before,
            after=self._period("after" if incident else "now", series, start, end),
            span=(max(start, span.first), end),
            settings=job.settings.model_dump(include={"task", "threshold", "explain_rows"})
            | {"window": format_duration(windowing.size)},
            load_model=partial(job.models.of_series, store, series),
            load_challengers=partial(self._challengers, series, [s.version for s in spans]),
            load_row=lambda name: self.row(name)[0],
            group_columns=job.group_columns,
            incident=incident,
            chosen_row=self.row(row)[0] if row else None,
        )

    def row(self, row_id: str) -> tuple[Rows, Series]:
        wanted, monitor = as_ids(array_of([row_id])), self.store.id
        with self.db.read() as connection:
            loaded = []
            if wanted[0].is_valid and "\0" not in row_id:
                loaded = chunks.load(connection, monitor, int(ids.windows_of(connection, monitor, wanted)[0]))
            for chunk in loaded:
                flags = np.asarray(pc.is_in(chunk.rows[ID], wanted))
                if chunk.series_id and flags.any():
                    series = self.store.series(connection, chunk.series_id)
                    labels = [other for other in loaded if other.kind == chunks.LABELS]
                    return join([chunk.part(flags), *labels], series, self.job.settings.columns), series
            example = ids.example(connection, monitor)
        hint = f' Its ids look like "{example}".' if example else ""
        raise InputError(f'"{self.job.name}" has no explained row with the id "{row_id}".{hint}')

    def _drawn(
        self,
        connection: Connection,
        series: int,
        since: datetime | None,
        until: datetime | None,
        segment: str | None,
    ) -> list[Window]:
        if not segment:
            return windows.load(connection, series, since, until, last=MAX_DRAWN_WINDOWS)
        column, _, value = segment.partition("=")
        return of_group(windows.load(connection, series, since, until, last=400, stats=True), column, value)

    def _reference(self, series: Series) -> Period:
        def rows() -> Rows:
            with self.db.read() as connection:
                positions, explained = stored.reference_sample(connection, series.id)
                table = stored.reference_rows(connection, series.id).take(positions)
            return rows_of(table, explained, series.features, series.labels, self.job.settings.columns)

        def reference_windows() -> Sequence[Window]:
            with self.db.read() as connection:
                return series.reference or windows.load(connection, series.id, first=7, stats=True)

        return Period("reference", rows, reference_windows, reference_windows)

    def _period(self, name: str, series: Series, since: datetime, until: datetime) -> Period:
        def load(**options: Any) -> list[Window]:
            with self.db.read() as connection:
                return windows.load(connection, series.id, since, until, **options)

        most = min(memory(self.job.settings.windowing), max(30, STATS_CELLS // len(series.names)))
        rows = partial(self._sample, series, since, until)
        return Period(name, rows, partial(load, last=most, stats=True), load)

    def _sample(self, series: Series, since: datetime, until: datetime) -> Rows | None:
        """Rows from a seeded choice of windows, in proportion to their size."""
        wanted = sample_size(series)
        tables, parts = [], []
        with self.db.read() as connection:
            sizes = chunks.sizes(connection, self.store.id, series_id=series.id)
            sizes = _some_windows([s for s in sizes if to_key(since) <= s.window < to_key(until)], wanted)
            total = sum(size.rows for size in sizes)
            for size in sizes:
                loaded = chunks.load(connection, self.store.id, size.window)
                labels = current_labels(loaded)
                for chunk in loaded:
                    if chunk.series_id == series.id and chunk.explained:
                        usable = np.isfinite(
                            chunk.explained.coupled[:, 0] + chunk.explained.output.sum(axis=1)
                        )
                        chosen, count = usable.copy(), math.ceil(wanted * len(usable) / total)
                        chosen[usable] = sample_by_id(chunk.rows[ID].filter(usable), count)
                        tables.append(with_labels(chunk.rows.filter(chosen), labels))
                        parts.append(chunk.explained[chosen])
        if not tables:
            return None
        columns = self.job.settings.columns
        return rows_of(stack(tables), concatenate(parts), series.features, series.labels, columns)

    def _challengers(self, series: Series, versions: Sequence[str]) -> dict[str, Attributor]:
        """Challengers, and the last other versions whose models are still there."""
        models, challengers = self.job.models, self.job.settings.challengers
        loaders = {
            name: build("models", chosen, self.job.folder, name) for name, chosen in challengers.items()
        }
        if self.job.settings.model_per_version:
            others = {v: models.loader_for(v) for v in versions[-4:] if v != series.version}
            loaders |= {v: loader for v, loader in others.items() if loader and loader.revision() != "absent"}
        return {name: models.beside(self.store, series, loader) for name, loader in loaders.items()}


def _period_start(connection: Connection, span: windows.Span, wanted: datetime) -> datetime:
    """A period that is only one window, and that barely begun, takes in the one before."""
    *earlier, newest = windows.load(connection, span.id, last=8)
    if earlier and 2 * newest.rows < np.median([window.rows for window in earlier]):
        return min(wanted, earlier[-1].start)
    return min(wanted, newest.start)


def _some_windows(sizes: list[chunks.Size], wanted: int) -> list[chunks.Size]:
    sizes = [sizes[at] for at in shuffled(len(sizes))]
    enough = np.searchsorted(np.cumsum([size.rows for size in sizes]), READ_FACTOR * wanted)
    return sizes[: np.clip(enough, FEWEST_WINDOWS, MOST_WINDOWS)]
