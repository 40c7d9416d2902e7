"""Recomputes each dirty window from its rows. Nothing is patched, so arrival order cannot matter."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime

import numpy as np
from sqlalchemy import Connection

from monitor.config.settings import MonitorSettings
from monitor.core.data.samples import sample_by_id
from monitor.core.data.tables import ID
from monitor.core.data.values import stack
from monitor.core.data.windowing import from_key, from_micros
from monitor.core.stats.label_caveats import NO_LABELS, NOT_MATURE
from monitor.core.stats.rows import Rows
from monitor.core.stats.series import Series
from monitor.core.stats.summary import summarise
from monitor.core.stats.window import Window
from monitor.pipeline import Progress
from monitor.runtime.scoring import row_budget
from monitor.store import chunks, verdicts, windows
from monitor.store import series as stored
from monitor.store.chunks import LABELS, Chunk
from monitor.store.joining import IMMATURE, concatenate, current_labels, join, window_label
from monitor.store.monitor_store import MonitorStore

# Windows are stored together until they hold this many rows, or are this many.
COMMIT_ROWS, COMMIT_WINDOWS = 100_000, 50
# Frequent polls leave many small chunks, which are merged.
SMALL_CHUNK_ROWS, MAX_SMALL_CHUNKS = 10_000, 8
# A judged window that grows by this much is judged again.
REJUDGE_GROWTH = 1.1

Summary = tuple[Series, Window, datetime]  # with the time of its last row


def aggregate(
    store: MonitorStore,
    settings: MonitorSettings,
    group_columns: Sequence[str],
    use_labels: Sequence[str],
    threads: int,
) -> Progress:
    """`use_labels` names the checks that run on closed windows, and again as their labels come."""
    with store.read() as connection:
        dirty = deque(chunks.dirty(connection, store.id))
    with ThreadPoolExecutor(threads) as pool:
        while dirty:
            batch: list[tuple[int, list[Chunk], Future[list[Summary]]]] = []
            rows = 0
            while dirty and rows < COMMIT_ROWS and len(batch) < COMMIT_WINDOWS:
                key, duplicates = dirty.popleft()
                with store.read() as connection:
                    loaded = chunks.load(connection, store.id, key)
                    ids = sorted({chunk.series_id for chunk in loaded if chunk.series_id})
                    series = [store.series(connection, id_) for id_ in ids]
                future = pool.submit(_summaries, settings, group_columns, key, loaded, series, duplicates)
                batch.append((key, loaded, future))
                rows += sum(len(chunk.rows) for chunk in loaded if chunk.series_id)
            # Waited for here, so that the write lock is held only while writing.
            results = [(key, loaded, future.result()) for key, loaded, future in batch]
            with store.write() as connection:
                all_series = stored.ids(connection, store.id)
                for key, loaded, summaries in results:
                    _save(connection, store.id, key, summaries, all_series, use_labels)
                    chunks.mark_clean(connection, store.id, key)
                    _compact(connection, store.id, loaded)
            yield rows


def _summaries(
    settings: MonitorSettings,
    group_columns: Sequence[str],
    key: int,
    loaded: Sequence[Chunk],
    all_series: Sequence[Series],
    duplicates: int,
) -> list[Summary]:
    start = from_key(key)
    end = settings.windowing.end_of(start)
    summaries = []
    for series in all_series:
        rows = join(loaded, series, settings.columns)
        rows = _within_budget(rows, row_budget(series, settings.explain_rows))
        window = summarise(rows, series, start, end, settings.threshold, group_columns, duplicates)
        if settings.labels_mature and window_label(current_labels(loaded)) == IMMATURE:
            window = replace(
                window, notes=[NOT_MATURE if note == NO_LABELS else note for note in window.notes]
            )
        duplicates = 0  # They are the window's, so one series holds them.
        summaries.append((series, window, from_micros(rows.time.max())))
    return summaries


def _within_budget(rows: Rows, budget: int | None) -> Rows:
    """Rows that were explained early, and have since lost their place, would bias the sample."""
    if budget is None or len(rows) <= budget:
        return rows
    coupled = np.where(sample_by_id(rows.table[ID], budget)[:, None], rows.explained.coupled, np.nan)
    return replace(rows, explained=replace(rows.explained, coupled=coupled))


def _save(
    connection: Connection,
    monitor: int,
    key: int,
    summaries: list[Summary],
    all_series: list[int],
    use_labels: Sequence[str],
) -> None:
    before = windows.remove(connection, all_series, from_key(key))
    for series, window, last_row in summaries:
        windows.save(connection, series.id, series.names, window, last_row)
        old = before.get(series.id)
        if not old or window.rows > REJUDGE_GROWTH * old.rows:
            verdicts.rewind(connection, monitor, window.start, rows_too=True)
        elif window.labelled > REJUDGE_GROWTH * old.labelled:
            verdicts.rewind(connection, monitor, window.start, rows_too=False, also=use_labels)


def _compact(connection: Connection, monitor: int, loaded: Sequence[Chunk]) -> None:
    groups: dict[int | None, list[Chunk]] = {}
    for chunk in loaded:
        # All of the labels, since their order matters.
        if chunk.kind == LABELS or (chunk.series_id and len(chunk.rows) < SMALL_CHUNK_ROWS):
            groups.setdefault(chunk.series_id, []).append(chunk)
    for series_id, group in groups.items():
        if len(group) > MAX_SMALL_CHUNKS:
            merged = replace(group[0], rows=current_labels(group))
            if series_id:
                explained = concatenate([chunk.explained for chunk in group if chunk.explained])
                merged = replace(merged, rows=stack(c.rows for c in group), explained=explained)
            chunks.replace(connection, monitor, group, merged)
            chunks.mark_clean(connection, monitor, merged.window)
