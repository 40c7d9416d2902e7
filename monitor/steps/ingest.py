"""Moves batches from a source into the store. A batch commits together with its cursor."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache

from monitor.contracts import Batch, Request
from monitor.core.errors import InputError, describe
from monitor.core.values import stack
from monitor.job import Job
from monitor.reading import SOURCE_SECONDS, request_for, tidy
from monitor.steps import Progress
from monitor.steps.parsing import OURS, Parsed, Parser, as_json
from monitor.steps.upsert import store_labels, store_predictions
from monitor.store import inbox, monitors
from monitor.store import series as stored
from monitor.store.database import Database
from monitor.store.packing import unpack_table
from monitor.timeouts import in_background

# In the cursor while a rebuild has sent the source back to its start.
REREADING = f"{OURS}rereading"

log = logging.getLogger(__name__)


def ingest(job: Job, db: Database, stream: str) -> Progress:
    """An origin that cannot be read stays where it is, and is reported after the others are stored."""
    with db.read() as connection:
        cursor = monitors.cursor(connection, job.id, stream)
        first = getattr(monitors.get(connection, job.id), f"{stream}_arrived") is None
        newest = stored.ids(connection, job.id)[:1]
        series = job.series(connection, newest[0]) if newest else None
    features = series.features if series and not job.model_per_version else ()
    theirs = {key: value for key, value in cursor.items() if not key.startswith(OURS)}
    request = replace(request_for(stream, job.settings, features), cursor=theirs)

    problems: dict[str, str] = {}
    for batch, pushes in _batches(job, db, stream, request):
        if batch.origin in problems and not batch.problem:
            continue  # Storing it would move the cursor past the batch that failed.
        try:
            parsed = Parser(job, stream, request, series, cursor, strict=first and not pushes).parse(batch)
        except InputError as error:
            if not pushes:
                problems[batch.origin] = describe(error)
                continue
            # Pushed rows cannot be mended where they came from, so they must not block the rest.
            log.error("%s: %s", job.name, describe(error))
            parsed = Parsed(rejected={"unreadable_batch": as_json(batch.rows)})
        if batch.problem:
            problems[batch.origin] = batch.problem
        if parsed.cursor or pushes or batch.rows is not None or batch.malformed:
            batch = replace(batch, reread=batch.reread or REREADING in cursor)
            _store(job, db, stream, batch, parsed, pushes)
        cursor |= parsed.cursor
        first = first and not batch.rows
        yield len(batch.rows or ())

    if problems:
        more = f" ({len(problems) - 1} more cannot be read either.)" if len(problems) > 1 else ""
        raise InputError(next(iter(problems.values())) + more)
    if REREADING in cursor:
        with db.write() as connection:
            monitors.move_cursor(connection, job.id, stream, {REREADING: None})


def _batches(job: Job, db: Database, stream: str, request: Request) -> Iterator[tuple[Batch, list[int]]]:
    """Each batch, with the ids of the pushes that it is made of."""
    while True:
        with db.read() as connection:
            waiting = inbox.waiting(connection, job.id, stream, request.batch_rows)
        if not waiting:
            break
        tables = [unpack_table(row.data) for row in waiting]
        rows = stack(tidy(table, job.settings.columns, request.columns) for table in tables)
        # A place of their own, for rows with no id: no batch has 2^24 rows.
        yield Batch(rows, "the pushed rows", first_row=waiting[0].id << 24), [row.id for row in waiting]
    try:
        for batch in in_background(job.sources[stream].read(request), SOURCE_SECONDS):
            yield batch, []
    except FileNotFoundError as error:
        if stream != "labels":
            raise InputError(f"The {stream} do not exist: {error}.") from error
        _warn_once(f"{job.name}: no labels yet: {error}")


@lru_cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _store(job: Job, db: Database, stream: str, batch: Batch, parsed: Parsed, pushes: list[int]) -> None:
    now = datetime.now(UTC)
    with db.write() as connection:
        if parsed.predictions:
            for name in set(job.group_columns) - set(parsed.predictions.column_names):
                _warn_once(f'{job.name}: new rows have no column "{name}" to be broken down by.')
            # A row that comes again with its label is an update, and no duplicate.
            again = batch.reread or bool(parsed.labels)
            store_predictions(connection, job, parsed.predictions, again, batch.reread, now)
        if parsed.labels:
            store_labels(connection, job, parsed.labels, batch.reread, now)
        for reason, rows in parsed.rejected.items():
            if count := inbox.reject(connection, job.id, stream, batch.origin, reason, rows, now):
                message = "%s: set aside %d rows of %s (%s); see `monitor rejected %s`."
                log.warning(message, job.name, count, batch.origin, reason, job.name)
        monitors.move_cursor(connection, job.id, stream, parsed.cursor)
        inbox.consume(connection, pushes)
