"""Moves batches from a source into the store. A batch commits together with its cursor."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache

from monitor.config.settings import MonitorSettings
from monitor.contracts import Batch, Request, Source
from monitor.core.data.values import stack
from monitor.core.errors import InputError, describe
from monitor.pipeline import Progress
from monitor.pipeline.ingest.parsing import Parsed, Parser, as_json
from monitor.pipeline.ingest.upsert import store_labels, store_predictions
from monitor.runtime.models import Models
from monitor.runtime.reading import SOURCE_SECONDS, request_for, tidy
from monitor.runtime.timeouts import in_background
from monitor.store import inbox, monitors
from monitor.store import series as stored
from monitor.store.monitor_store import MonitorStore
from monitor.store.monitors import OURS, REREADING
from monitor.store.packing import unpack_table

log = logging.getLogger(__name__)


def ingest(store: MonitorStore, models: Models, stream: str, source: Source) -> Progress:
    """An origin that cannot be read stays where it is, and is reported after the others are stored."""
    settings, groups = models.settings, models.group_columns
    with store.read() as connection:
        cursor = monitors.cursor(connection, store.id, stream)
        first = getattr(monitors.get(connection, store.id), f"{stream}_arrived") is None
        newest = stored.ids(connection, store.id)[:1]
        series = store.series(connection, newest[0]) if newest else None
    features = series.features if series and not settings.model_per_version else ()
    theirs = {key: value for key, value in cursor.items() if not key.startswith(OURS)}
    request = replace(request_for(stream, settings, features), cursor=theirs)

    problems: dict[str, str] = {}
    for batch, pushes in _batches(store, settings, stream, source, request):
        if batch.origin in problems and not batch.problem:
            continue  # Storing it would move the cursor past the batch that failed.
        strict = first and not pushes
        try:
            parsed = Parser(
                settings, groups, models.last_loaded, stream, request, series, cursor, strict
            ).parse(batch)
        except InputError as error:
            if not pushes:
                problems[batch.origin] = describe(error)
                continue
            # Pushed rows cannot be corrected where they came from, so they must not block the rest.
            log.error("%s: %s", settings.name, describe(error))
            parsed = Parsed(rejected={"unreadable_batch": as_json(batch.rows)})
        for name in set(groups) - set(parsed.predictions.column_names if parsed.predictions else groups):
            _warn_once(f'{settings.name}: new rows have no column "{name}" to be broken down by.')
        if batch.problem:
            problems[batch.origin] = batch.problem
        if parsed.cursor or pushes or batch.rows is not None or batch.malformed:
            batch = replace(batch, reread=batch.reread or REREADING in cursor)
            _store(store, settings, stream, batch, parsed, pushes)
        cursor |= parsed.cursor
        first = first and not batch.rows
        yield len(batch.rows or ())

    if problems:
        more = f" ({len(problems) - 1} more cannot be read either.)" if len(problems) > 1 else ""
        raise InputError(next(iter(problems.values())) + more)
    if REREADING in cursor:
        with store.write() as connection:
            monitors.move_cursor(connection, store.id, stream, {REREADING: None})


def _batches(
    store: MonitorStore, settings: MonitorSettings, stream: str, source: Source, request: Request
) -> Iterator[tuple[Batch, list[int]]]:
    """Each batch, with the ids of the pushes that it is made of."""
    while True:
        with store.read() as connection:
            waiting = inbox.waiting(connection, store.id, stream, request.batch_rows)
        if not waiting:
            break
        tables = [unpack_table(row.data) for row in waiting]
        rows = stack(tidy(table, settings.columns, request.columns) for table in tables)
        # A place of their own, for rows with no id: no batch has 2^24 rows.
        yield Batch(rows, "the pushed rows", first_row=waiting[0].id << 24), [row.id for row in waiting]
    try:
        for batch in in_background(source.read(request), SOURCE_SECONDS):
            yield batch, []
    except FileNotFoundError as error:
        if stream != "labels":
            raise InputError(f"The {stream} do not exist: {error}.") from error
        _warn_once(f"{settings.name}: no labels yet: {error}")


@lru_cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _store(
    store: MonitorStore,
    settings: MonitorSettings,
    stream: str,
    batch: Batch,
    parsed: Parsed,
    pushes: list[int],
) -> None:
    now = datetime.now(UTC)
    with store.write() as connection:
        if parsed.predictions:
            # A row that comes again with its label is an update, and no duplicate.
            again = batch.reread or bool(parsed.labels)
            store_predictions(connection, store.id, settings, parsed.predictions, again, batch.reread, now)
        if parsed.labels:
            store_labels(connection, store.id, parsed.labels, batch.reread, now)
        for reason, rows in parsed.rejected.items():
            if count := inbox.reject(connection, store.id, stream, batch.origin, reason, rows, now):
                message = "%s: set aside %d rows of %s (%s); see `monitor rejected %s`."
                log.warning(message, settings.name, count, batch.origin, reason, settings.name)
        monitors.move_cursor(connection, store.id, stream, parsed.cursor)
        inbox.consume(connection, pushes)
