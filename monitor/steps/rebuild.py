"""Recomputes what is derived from the stored rows, under today's settings."""

from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from monitor.core.errors import InputError
from monitor.core.inputs import encode
from monitor.core.losses import predict
from monitor.core.rows import ID, TIME
from monitor.core.values import plain
from monitor.core.windowing import from_key
from monitor.job import Job
from monitor.joining import current_labels
from monitor.scoring import Scorer
from monitor.steps.ingest import REREADING
from monitor.steps.prepare import scorer_for
from monitor.steps.reconcile import AFTER_PRUNING
from monitor.steps.upsert import by_key, split
from monitor.store import chunks, ids, incidents, monitors, windows
from monitor.store import series as stored
from monitor.store.chunks import LABELS, PREDICTIONS, Chunk
from monitor.store.database import Database


def rebuild(job: Job, db: Database, reread: bool) -> None:
    """Mark everything for recomputing, in one transaction; the next poll does the work.

    Rows that another model served keep their explanations, since that model is gone. The history of
    pruned windows stays as it is.
    """
    status = job.register(db)
    with db.read() as connection:
        known = [job.series(connection, id_) for id_ in stored.ids(connection, job.id)]
    scorers = {version: _try_scorer(job, db, version) for version in {s.version for s in known}}
    with db.write() as connection:
        if status.windowing != str(job.settings.windowing):
            if status.pruned_before:
                raise InputError(AFTER_PRUNING)
            _cut_again(connection, job)
        for old in stored.ids(connection, job.id):
            scorer = scorers.get(job.series(connection, old).version)
            if scorer and _same_model(connection, job, old, scorer):
                chunks.unexplain(connection, job.id, old)
                incidents.move(connection, old, scorer.series.id)
            incidents.set_judged(connection, old, {})
        for key in chunks.windows(connection, job.id):
            chunks.mark_dirty(connection, job.id, key)
        if reread:
            monitors.forget_cursors(connection, job.id)
            for stream in job.sources:
                monitors.move_cursor(connection, job.id, stream, {REREADING: True})


def _try_scorer(job: Job, db: Database, version: str) -> Scorer | None:
    try:
        return scorer_for(job, db, version)
    except InputError:
        if not job.model_per_version:
            raise
        return None  # An old version's file may be gone.


def _same_model(connection: Connection, job: Job, old: int, scorer: Scorer) -> bool:
    """Whether today's model gives the outputs that are stored for a series."""
    if old == scorer.series.id:
        return True
    sizes = chunks.sizes(connection, job.id, series_id=old)
    if not sizes:
        return False
    if scorer.engine.logged:  # A surrogate's outputs are the logged ones, whichever it is.
        return True
    chunk = chunks.load(connection, job.id, sizes[-1].window, series_id=old)[0]
    assert chunk.explained is not None
    attributor = scorer.engine.attributor
    scored = np.isfinite(chunk.explained.output).all(axis=1)
    inputs = encode(attributor.features, chunk.rows.filter(scored)[:500])
    ours = predict(attributor.model.link, attributor.output(inputs))
    theirs = predict(job.series(connection, old).baseline.loss.link, chunk.explained.output[scored][:500])
    if ours.shape != theirs.shape:
        return False
    # The second test is for a changed positive class.
    return np.allclose(ours, theirs, 1e-4, 1e-6) or np.allclose(ours, 1 - theirs, 1e-4, 1e-6)


def _cut_again(connection: Connection, job: Job) -> None:
    """Move rows, explanations and labels into windows of the new length or zone."""
    windowing, all_series = job.settings.windowing, stored.ids(connection, job.id)
    for key in chunks.windows(connection, job.id):
        windows.remove(connection, all_series, from_key(key))
    for key in chunks.windows(connection, job.id):
        own = chunks.load(connection, job.id, key)
        labels = current_labels(own)
        chunks.drop_window(connection, job.id, key)
        for chunk in (chunk for chunk in own if chunk.kind == PREDICTIONS):
            keys = windowing.keys(np.asarray(chunk.rows[TIME]))
            ids.forget(connection, job.id, plain(chunk.rows[ID]))
            for new, _ in by_key(keys):
                part = replace(chunk.part(keys == new), window=new)
                chunks.add(connection, job.id, part)
                ids.place(connection, job.id, plain(part.rows[ID]), new)
        if labels:
            for new, part_labels in split(labels, ids.windows_of(connection, job.id, plain(labels[ID]))):
                chunks.add(connection, job.id, Chunk(new, LABELS, part_labels))
    monitors.change(connection, job.id, windowing=str(windowing))
