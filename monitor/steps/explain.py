"""Explains stored predictions that have no explanation yet."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from monitor.core.errors import InputError, describe
from monitor.core.rows import ID, lottery, lowest
from monitor.core.values import stack
from monitor.executors import Pending, Threads
from monitor.fitting import SAMPLED_ROWS
from monitor.job import Job
from monitor.scoring import Scorer
from monitor.steps.prepare import scorer_for
from monitor.store import chunks
from monitor.store.chunks import PREDICTIONS, Chunk
from monitor.store.database import Database

BATCH_ROWS, BATCH_CELLS = 40_000, 4_000_000
BATCH_SECONDS = 3600


def explain(job: Job, db: Database, executor: Threads, keep_going: Callable[[], bool]) -> bool:
    """Returns whether all were explained. A version whose model fails does not stop the others."""
    failure = None
    for version in sorted({version for _, version, _ in _waiting(job, db)}):
        try:
            scorer = scorer_for(job, db, version)
        except InputError as error:
            failure = InputError(f'Version "{version}": {describe(error)}') if version else error
            continue
        if scorer and not _explain_version(job, db, scorer, executor, keep_going):
            return False
    if failure:
        raise failure
    return True


def row_budget(job: Job, route: str) -> int | None:
    return job.settings.explain_rows or (SAMPLED_ROWS if route == "sampling" else None)


def _waiting(job: Job, db: Database, **filters: str) -> list[tuple[int, str, int]]:
    with db.read() as connection:
        return chunks.sizes(connection, job.id, series_id=None, **filters)


def _explain_version(
    job: Job, db: Database, scorer: Scorer, executor: Threads, keep_going: Callable[[], bool]
) -> bool:
    under_way: deque[tuple[list[Chunk], Pending]] = deque()
    finished, depth = True, executor.depth()

    def store_oldest() -> None:
        batch, pending = under_way.popleft()
        explained, at = pending.result(BATCH_SECONDS), 0
        with db.write() as connection:
            for chunk in batch:
                own = explained[at : (at := at + len(chunk.rows))]
                chunks.set_explained(connection, job.id, chunk, scorer.series.id, own)
        job.progress("explaining", at)

    for batch, chosen in _batches(job, db, scorer):
        table = stack(chunk.rows for chunk in batch)
        under_way.append((batch, executor.submit(scorer.engine, table, chosen)))
        if len(under_way) >= depth:
            store_oldest()
            if not (finished := keep_going()):
                break
    while under_way:
        store_oldest()
    return finished


def _batches(job: Job, db: Database, scorer: Scorer) -> Iterator[tuple[list[Chunk], np.ndarray | None]]:
    """Waiting chunks, gathered into long batches, with flags for the rows within the budget."""
    series, budget = scorer.series, row_budget(job, scorer.series.card["route"])
    most = min(BATCH_ROWS, BATCH_CELLS // len(series.names) // series.baseline.background.shape[1])
    batch: list[Chunk] = []
    flags: list[np.ndarray] = []
    for window, _, _ in _waiting(job, db, version=series.version):
        filters = {"kind": PREDICTIONS, "version": series.version}
        with db.read() as connection:
            # Without a budget, rows that are explained already do not matter.
            pending = {} if budget else {"series_id": None}
            own = chunks.load(connection, job.id, window, explained=False, **filters, **pending)
        own = [chunk for chunk in own if chunk.series_id in (None, series.id)]
        winners = np.zeros(0, bool)
        if budget:
            winners = lowest(lottery(pa.chunked_array([c for k in own for c in k.rows[ID].chunks])), budget)
        for chunk, end in zip(own, np.cumsum([len(chunk.rows) for chunk in own]), strict=True):
            if chunk.series_id is None:
                batch.append(chunk)
                flags.append(winners[end - len(chunk.rows) : end])
            if sum(len(chunk.rows) for chunk in batch) >= most:
                yield batch, np.concatenate(flags) if budget else None
                batch, flags = [], []
    if batch:
        yield batch, np.concatenate(flags) if budget else None
