"""Moves batches from a source into the store. A batch commits together with its cursor."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.contracts import Batch, Request
from monitor.core.errors import InputError, describe, listed
from monitor.core.inputs import encode, require_columns, require_types
from monitor.core.rows import ID, LABEL, TIME
from monitor.core.series import Series
from monitor.core.times import NO_TIME, read_times
from monitor.core.values import as_ids, as_numbers, as_text, distinct, stack
from monitor.fitting import features_of
from monitor.job import Job
from monitor.reading import SOURCE_SECONDS, request_for, tidy
from monitor.steps.upsert import store_labels, store_predictions
from monitor.store import inbox, monitors
from monitor.store import series as stored
from monitor.store.database import Database
from monitor.store.packing import unpack_table
from monitor.timeouts import in_background

MAX_ID_BYTES = 512
# Cursor keys of our own, beside the source's: whether an origin's dates are day-first, and whether
# a rebuild has sent the source back to its start.
OURS = "monitor: "
DATE_ORDER, REREADING = f"{OURS}date order of ", f"{OURS}rereading"

log = logging.getLogger(__name__)


@dataclass
class Parsed:
    """A batch split into what can be stored and what cannot."""

    predictions: pa.Table | None
    labels: pa.Table | None
    rejected: dict[str, list[str]]  # by reason
    cursor: dict[str, Any]


def ingest(job: Job, db: Database, stream: str, keep_going: Callable[[], bool]) -> bool:
    """Store what is new in one stream. Returns whether it was read to its end.

    An origin that cannot be read stays where it is and is reported last, after the others.
    """
    with db.read() as connection:
        cursor = monitors.cursor(connection, job.id, stream)
        status = monitors.get(connection, job.id)
        newest = stored.ids(connection, job.id)[:1]
        series = job.series(connection, newest[0]) if newest else None
    first = getattr(status, f"{stream}_arrived") is None
    theirs = {key: value for key, value in cursor.items() if not key.startswith(OURS)}
    features = series.features if series and not job.model_per_version else ()
    numeric = job.settings.task == "regression"
    request = request_for(stream, job.settings.columns, features, numeric, cursor=theirs)
    problems: dict[str, str] = {}
    for batch, pushes in _batches(job, db, stream, request):
        if batch.origin in problems and not batch.problem:
            continue  # Storing it would move the cursor past the batch that failed.
        try:
            parsed = parse(job, stream, batch, request, series, cursor, strict=first and not pushes)
        except InputError as error:
            if not pushes:
                problems[batch.origin] = describe(error)
                continue
            # Pushed rows cannot be mended where they came from, so they must not block the rest.
            log.error("%s: %s", job.name, describe(error))
            parsed = Parsed(None, None, {"unreadable_batch": _as_json(batch.rows)}, {})
        if batch.problem:
            problems[batch.origin] = batch.problem
        if parsed.cursor or pushes or batch.rows is not None or batch.malformed:
            batch = replace(batch, reread=batch.reread or REREADING in cursor)
            _store(job, db, stream, batch, parsed, pushes)
        cursor |= parsed.cursor
        first = first and not batch.rows
        job.progress(f"reading {stream}", len(batch.rows or ()))
        if not keep_going():
            return False
    if REREADING in cursor and not problems:
        with db.write() as connection:
            monitors.move_cursor(connection, job.id, stream, {REREADING: None})
    if problems:
        more = f" ({len(problems) - 1} more cannot be read either.)" if len(problems) > 1 else ""
        raise InputError(next(iter(problems.values())) + more)
    return True


def _batches(job: Job, db: Database, stream: str, request: Request) -> Iterator[tuple[Batch, list[int]]]:
    """Each batch, with the ids of the pushes that it is made of."""
    while True:
        with db.read() as connection:
            waiting = inbox.waiting(connection, job.id, stream, request.batch_rows)
        if not waiting:
            break
        tables = [unpack_table(row.data) for row in waiting]
        rows = stack(tidy(table, job.settings.columns, request.columns) for table in tables)
        yield Batch(rows, "the pushed rows", first_row=waiting[0].id << 24), [r.id for r in waiting]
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


def parse(
    job: Job,
    stream: str,
    batch: Batch,
    request: Request,
    series: Series | None,
    cursor: dict[str, Any],
    strict: bool,
) -> Parsed:
    """With `strict`, a fault in most rows is taken for one in the settings, and refused."""
    parsed = Parsed(None, None, {}, dict(batch.cursor))
    if batch.malformed:
        parsed.rejected["malformed"] = list(batch.malformed)
    if not batch.rows:
        return parsed
    columns, where = job.settings.columns, batch.origin
    known = [feature.name for feature in series.features] if series else []
    table = tidy(batch.rows, columns, [*known, *job.group_columns])
    if strict:
        _require_layout(job, stream, table, request, series, where)

    def column(name: str | None) -> Any:
        return table[name] if name in table.column_names else pa.nulls(len(table), pa.string())

    def times(name: str | None) -> np.ndarray:
        settings, key = job.settings, DATE_ORDER + where
        try:
            micros, order = read_times(column(name), settings.timezone, settings.time_format, cursor.get(key))
        except InputError as error:
            raise InputError(f'{where}, column "{name}": {error}') from error
        if strict and 2 * np.count_nonzero(micros == NO_TIME) > len(micros):
            found = listed(distinct(column(name))[0][:3])
            raise InputError(f'{where}: column "{name}" holds {found}, not times. Set time_format.')
        parsed.cursor |= {key: order} if order else {}
        return micros

    if columns.id is None:
        numbers = pa.array(np.arange(len(table)) + batch.first_row).cast(pa.string())
        ids = pc.binary_join_element_wise(where, numbers, "#")
    else:
        ids = as_ids(column(columns.id))
    faults = {"missing_id": np.asarray(ids.is_null()), "bad_id": _unfit(ids)}
    label = as_text(column(columns.label))
    has_label, bad_label = _judge_labels(label, series, where, strict)
    label_time = times(columns.label_time) if columns.label_time in table.column_names else 0 * has_label
    if stream == "predictions":
        time = times(columns.time)
        faults["bad_time"] = time == NO_TIME
        if columns.weight:
            weight = as_numbers(column(columns.weight))[0]
            faults["bad_weight"] = ~(np.isfinite(weight) & (weight >= 0))
        if columns.version:
            version = as_ids(column(columns.version))
            faults["bad_version"] = np.asarray(version.is_null()) | _unfit(version)
    usable = np.ones(len(table), bool)
    for reason, flags in faults.items():
        if (usable & flags).any():
            parsed.rejected[reason], usable = (_as_json(table.filter(usable & flags)), usable & ~flags)
    if stream == "predictions":
        rows = table.drop_columns([n for n in (columns.label, columns.label_time) if n in table.column_names])
        rows = rows.append_column(ID, ids).append_column(TIME, pa.array(time))
        parsed.predictions = rows if usable.all() else rows.filter(usable)
    if stream == "labels" or "labels" not in job.sources:
        if (usable & bad_label).any():
            parsed.rejected["bad_label"] = _as_json(table.filter(usable & bad_label))
        labels = pa.table({ID: ids, LABEL: label, TIME: np.maximum(label_time, 0).astype(np.int64)})
        parsed.labels = labels.filter(usable & has_label)
    return parsed


def _require_layout(
    job: Job, stream: str, table: pa.Table, request: Request, series: Series | None, where: str
) -> None:
    needed = [name for name in request.columns if name != job.settings.columns.features]
    require_columns(table.column_names, needed, where)
    if stream == "predictions":
        require_columns(table.column_names, job.group_columns, where)
        if series and not job.model_per_version:
            require_columns(table.column_names, [feature.name for feature in series.features], where)
            require_types(encode(series.features, table[:1000]), table, where)
        elif job.loaded:
            features_of(job.loaded, table, job, where)


def _judge_labels(
    label: pa.Array, series: Series | None, where: str, strict: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Flags for rows with a label to keep, and for rows with something else in its place."""
    if series is None:
        return np.asarray(label.is_valid()) & ~_unfit(label), _unfit(label)
    numbers, bad = series.labels.encode(label)
    bad = bad | series.baseline.loss.undefined(numbers) | _unfit(label)
    good = ~np.isnan(numbers) & ~bad
    if strict and bad.sum() > good.sum():
        raise series.labels.refusal(label, where)
    return good, bad


def _unfit(text: pa.Array) -> np.ndarray:
    """Flags for text that a database index cannot hold."""
    unfit = pc.or_(pc.greater(pc.binary_length(text), MAX_ID_BYTES), pc.match_substring(text, "\0"))
    return np.asarray(unfit.fill_null(False))


def _as_json(table: pa.Table) -> list[str]:
    text = pa.table([as_text(column) for column in table.columns], table.column_names)
    return [json.dumps(row, ensure_ascii=False) for row in text.to_pylist()]
