"""Recomputes each dirty window from its rows. Nothing is patched, so arrival order cannot matter."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime

import numpy as np
from sqlalchemy import Connection

from monitor.core.rows import ID, Rows, lottery, lowest
from monitor.core.series import Series
from monitor.core.summary import summarise
from monitor.core.values import stack
from monitor.core.window import Window
from monitor.core.windowing import from_key, from_micros
from monitor.job import Job
from monitor.joining import concatenate, current_labels, join
from monitor.steps import Progress
from monitor.store import chunks, incidents, windows
from monitor.store import series as stored
from monitor.store.chunks import LABELS, Chunk
from monitor.store.database import Database

# Windows are stored together until they hold this many rows, or are this many.
COMMIT_ROWS, COMMIT_WINDOWS = 100_000, 50
# Frequent polls leave many small chunks, which are merged.
SMALL_CHUNK_ROWS, MAX_SMALL_CHUNKS = 10_000, 8
# A judged window that grows by this much is judged again.
REJUDGE_GROWTH = 1.1

Summary = tuple[Series, Window, datetime]  # with the time of its last row


def aggregate(job: Job, db: Database, threads: int) -> Progress:
    with db.read() as connection:
        dirty = deque(chunks.dirty(connection, job.id))
    with ThreadPoolExecutor(threads) as pool:
        while dirty:
            batch: list[tuple[int, list[Chunk], Future[list[Summary]]]] = []
            rows = 0
            while dirty and rows < COMMIT_ROWS and len(batch) < COMMIT_WINDOWS:
                key, duplicates = dirty.popleft()
                with db.read() as connection:
                    own = chunks.load(connection, job.id, key)
                    ids = sorted({chunk.series_id for chunk in own if chunk.series_id})
                    series = [job.series(connection, id_) for id_ in ids]
                batch.append((key, own, pool.submit(_summaries, job, key, own, series, duplicates)))
                rows += sum(len(chunk.rows) for chunk in own if chunk.series_id)
            # Waited for here, so that the write lock is held only while writing.
            results = [(key, own, future.result()) for key, own, future in batch]
            with db.write() as connection:
                all_series = stored.ids(connection, job.id)
                for key, own, summaries in results:
                    _save(connection, job, key, summaries, all_series)
                    _compact(connection, job.id, own)
            yield rows


def _summaries(
    job: Job, key: int, own: Sequence[Chunk], all_series: Sequence[Series], duplicates: int
) -> list[Summary]:
    settings, start = job.settings, from_key(key)
    end = settings.windowing.end_of(start)
    summaries = []
    for series in all_series:
        rows = _within_budget(join(own, series, settings.columns), job.row_budget(series))
        window = summarise(rows, series, start, end, settings.threshold, job.group_columns)
        window.stats["duplicates"] = duplicates
        summaries.append((series, window, from_micros(rows.time.max())))
    return summaries


def _within_budget(rows: Rows, budget: int | None) -> Rows:
    """Rows that were explained early, and have since lost their place, would bias the sample."""
    if budget is None or len(rows) <= budget:
        return rows
    coupled = np.where(lowest(lottery(rows.table[ID]), budget)[:, None], rows.explained.coupled, np.nan)
    return replace(rows, explained=replace(rows.explained, coupled=coupled))


def _save(
    connection: Connection, job: Job, key: int, summaries: list[Summary], all_series: list[int]
) -> None:
    before = windows.remove(connection, all_series, from_key(key))
    for series, window, last_row in summaries:
        windows.save(connection, series.id, series.names, window, last_row)
        old = before.get(series.id)
        if not old or window.rows > REJUDGE_GROWTH * old.rows:
            incidents.rewind(connection, series.id, window.start)
        elif window.labelled > REJUDGE_GROWTH * old.labelled:
            label_free = [name for name, check in job.checks.items() if check.runs_on == "rows"]
            incidents.rewind(connection, series.id, window.start, keep=label_free)
    chunks.mark_clean(connection, job.id, key)


def _compact(connection: Connection, monitor: int, own: Sequence[Chunk]) -> None:
    groups: dict[int | None, list[Chunk]] = {}
    for chunk in own:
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
