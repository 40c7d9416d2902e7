"""Explains stored predictions that have no explanation yet."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future

import numpy as np

from monitor.core.attribution.explained import Explained
from monitor.core.data.samples import sample_by_id
from monitor.core.data.tables import ID
from monitor.core.data.values import stack
from monitor.core.errors import InputError, describe
from monitor.core.stats.series import Series
from monitor.pipeline import Progress
from monitor.runtime.executors import Threads
from monitor.runtime.models import Loaded, Models
from monitor.runtime.scoring import row_budget
from monitor.store import chunks
from monitor.store.chunks import PREDICTIONS, Chunk
from monitor.store.monitor_store import MonitorStore

BATCH_ROWS, BATCH_CELLS = 40_000, 4_000_000
# A sampled model is slow, and progress shows only between batches.
SAMPLED_BATCH_ROWS = 2000
BATCH_SECONDS = 3600


def explain(store: MonitorStore, models: Models, executor: Threads) -> Progress:
    """A version whose model fails does not stop the others."""
    with store.read() as connection:
        waiting = chunks.sizes(connection, store.id, series_id=None)
    failure = None
    for version in sorted({size.version for size in waiting}):
        try:
            loaded = models.serving(store, version)
        except InputError as error:
            failure = InputError(f'Version "{version}": {describe(error)}') if version else error
            continue
        if loaded:
            budget = row_budget(loaded.series, models.settings.explain_rows)
            yield from _explain_version(store, loaded, budget, executor)
    if failure:
        raise failure


def _explain_version(store: MonitorStore, loaded: Loaded, budget: int | None, executor: Threads) -> Progress:
    under_way: deque[tuple[list[Chunk], Future[Explained]]] = deque()
    depth = executor.depth()

    def store_oldest() -> int:
        batch, pending = under_way.popleft()
        explained = pending.result(BATCH_SECONDS)
        rows = 0
        with store.write() as connection:
            for chunk in batch:
                part = explained[rows : rows + len(chunk.rows)]
                chunks.set_explained(connection, store.id, chunk, loaded.series.id, part)
                rows += len(chunk.rows)
        return rows

    try:
        for batch, chosen in _batches(store, loaded.series, budget):
            table = stack(chunk.rows for chunk in batch)
            under_way.append((batch, executor.submit(loaded.setup, table, chosen)))
            if len(under_way) >= depth:
                yield store_oldest()
        while under_way:
            yield store_oldest()
    except GeneratorExit:  # The turn is over, but a slow model's work is too costly to throw away.
        while under_way:
            store_oldest()


def _batches(
    store: MonitorStore, series: Series, budget: int | None
) -> Iterator[tuple[list[Chunk], np.ndarray]]:
    """Waiting chunks, gathered into long batches, with flags for the rows to explain."""
    width = sum(feature.width for feature in series.features)
    most = SAMPLED_BATCH_ROWS if series.card.route == "sampling" else BATCH_ROWS
    most = min(most, BATCH_CELLS // width // series.baseline.outputs)
    batch: list[Chunk] = []
    flags: list[np.ndarray] = []
    for chunk, chosen in _waiting(store, series, budget):
        batch.append(chunk)
        flags.append(chosen)
        if sum(map(len, flags)) >= most:
            yield batch, np.concatenate(flags)
            batch, flags = [], []
    if batch:
        yield batch, np.concatenate(flags)


def _waiting(store: MonitorStore, series: Series, budget: int | None) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Each waiting chunk, with flags for its rows that are within their window's budget."""
    with store.read() as connection:
        sizes = chunks.sizes(connection, store.id, series_id=None, version=series.version)
    # Rows that are explained already matter only as competitors for the budget.
    filters = {"kind": PREDICTIONS, "version": series.version} | ({} if budget else {"series_id": None})
    for size in sizes:
        with store.read() as connection:
            stored = chunks.load(connection, store.id, size.window, explained=False, **filters)
        stored = [chunk for chunk in stored if chunk.series_id in (None, series.id)]
        ends = np.cumsum([len(chunk.rows) for chunk in stored])
        chosen = np.ones(ends[-1], bool)
        if budget:
            chosen = sample_by_id(np.concatenate([chunk.rows[ID] for chunk in stored]), budget)
        for chunk, flags in zip(stored, np.split(chosen, ends[:-1]), strict=True):
            if chunk.series_id is None:
                yield chunk, flags
