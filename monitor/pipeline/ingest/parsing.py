"""Splits a batch into predictions, labels, and rows that cannot be used."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.settings import MonitorSettings
from monitor.contracts import Batch, Request
from monitor.core.data.inputs import encode, require_columns, require_types
from monitor.core.data.labels import UNUSABLE
from monitor.core.data.tables import ID, LABEL, TIME
from monitor.core.data.times import NO_TIME, read_times
from monitor.core.data.values import as_ids, as_numbers, as_text, distinct, rounded_ids
from monitor.core.errors import InputError, listed
from monitor.core.model import Model
from monitor.core.stats.series import Series
from monitor.core.stats.window import MIN_ROWS
from monitor.runtime.model_setup import features_of
from monitor.runtime.reading import tidy
from monitor.store.inbox import MALFORMED
from monitor.store.monitors import OURS

MAX_ID_BYTES = 512


@dataclass
class Parsed:
    predictions: pa.Table | None = None
    labels: pa.Table | None = None
    rejected: dict[str, list[str]] = field(default_factory=dict)  # by reason
    cursor: dict[str, Any] = field(default_factory=dict)

    def set_aside(self, table: pa.Table, faults: dict[str, np.ndarray]) -> np.ndarray:
        """Keep each faulty row under its first reason. Returns flags for the others."""
        usable = np.ones(len(table), bool)
        for reason, flags in faults.items():
            if (usable & flags).any():
                self.rejected[reason] = as_json(table.filter(usable & flags))
            usable &= ~flags
        return usable


@dataclass
class Parser:
    settings: MonitorSettings
    group_columns: Sequence[str]
    model: Model | None  # for its columns, while there is no series
    stream: str
    request: Request
    series: Series | None
    cursor: dict[str, Any]  # as stored so far
    # For a stream's first rows: a fault in most of them is taken for one in the settings, and refused.
    strict: bool

    def parse(self, batch: Batch) -> Parsed:
        parsed = Parsed(cursor=dict(batch.cursor))
        if batch.malformed:
            parsed.rejected[MALFORMED] = list(batch.malformed)
        if not batch.rows:
            return parsed
        columns, where = self.settings.columns, batch.origin
        known = [feature.name for feature in self.series.features] if self.series else []
        table = tidy(batch.rows, columns, [*known, *self.group_columns])
        if self.strict:
            self._require_layout(table, where)
        elif batch.first_row is not None and len(table) >= MIN_ROWS and not batch.deleted:
            # In a file, a key that this many rows all lack has been renamed or misspelt.
            features = {columns.features, *known, *columns.predictions}
            require_columns(table.column_names, [n for n in self.request.columns if n not in features], where)
        predicts = self.stream == "predictions"
        time = self._times(table, columns.time, batch, parsed) if predicts else None
        ids = as_ids(_column(table, columns.id)) if columns.id else _places_as_ids(batch, time)
        faults = {"missing_id": np.asarray(ids.is_null()), "bad_id": _unfit(ids)}
        if columns.id:
            faults["rounded_id"] = rounded_ids(_column(table, columns.id))
            if self.strict and faults["rounded_id"].mean() > 0.5:
                raise InputError(
                    f'{where}: the ids in "{columns.id}" lost their last digits in a floating-point number, '
                    "so they cannot be told apart. Write them as integers or as text."
                )
        usable = parsed.set_aside(table, faults | ({} if time is None else self._faults(table, time)))
        if predicts:
            labelling = {columns.label, columns.label_time} & set(table.column_names)
            rows = (
                table.drop_columns(list(labelling)).append_column(ID, ids).append_column(TIME, pa.array(time))
            )
            parsed.predictions = rows if usable.all() else rows.filter(usable)
        if not predicts or not self.settings.labels:
            parsed.labels = self._labels(table, ids, usable, batch, parsed)
        return parsed

    def _labels(
        self, table: pa.Table, ids: pa.Array, usable: np.ndarray, batch: Batch, parsed: Parsed
    ) -> pa.Table:
        columns = self.settings.columns
        label = as_text(_column(table, columns.label))
        written = np.zeros(len(table), np.int64)
        has_label, bad_label = _judge_labels(label, self.series, batch.origin, self.strict)
        parsed.set_aside(table, {"bad_label": usable & bad_label})
        if columns.label_time in table.column_names:
            written = np.maximum(self._times(table, columns.label_time or "", batch, parsed), 0)
        if bad_label.any():  # With a time before any other, so that a usable label always wins.
            label, written = pc.if_else(bad_label, UNUSABLE, label), np.where(bad_label, -1, written)
        labels = pa.table({ID: ids, LABEL: label, TIME: written})
        return labels.filter(usable & (has_label | bad_label))

    def _require_layout(self, table: pa.Table, where: str) -> None:
        found = table.column_names
        require_columns(
            found, [n for n in self.request.columns if n != self.settings.columns.features], where
        )
        if self.stream != "predictions":
            return
        require_columns(found, self.group_columns, where)
        if self.series and not self.settings.model_per_version:
            require_columns(found, [feature.name for feature in self.series.features], where)
            require_types(encode(self.series.features, table[:1000]), table, where)
        elif self.model:
            features_of(self.model, table, self.settings, where)

    def _times(self, table: pa.Table, name: str, batch: Batch, parsed: Parsed) -> np.ndarray:
        """Whether an origin's dates are day-first is kept in the cursor, for its later batches."""
        settings, where = self.settings, batch.origin
        column = _column(table, name)
        key = f"{OURS}date order of {batch.log or where}"
        try:
            micros, order = read_times(column, settings.timezone, settings.time_format, self.cursor.get(key))
        except InputError as error:
            raise InputError(f'{where}, column "{name}": {error}') from error
        if self.strict and name == settings.columns.time and np.mean(micros == NO_TIME) > 0.5:
            found = listed(distinct(column)[0][:3])
            raise InputError(f'{where}: column "{name}" holds {found}, not times. Set time_format.')
        parsed.cursor |= {key: order} if order else {}
        return micros

    def _faults(self, table: pa.Table, time: np.ndarray) -> dict[str, np.ndarray]:
        columns, faults = self.settings.columns, {"bad_time": time == NO_TIME}
        if columns.weight:
            weight = as_numbers(_column(table, columns.weight))[0]
            faults["bad_weight"] = ~(np.isfinite(weight) & (weight >= 0))
        if columns.version:
            version = as_ids(_column(table, columns.version))
            faults["bad_version"] = np.asarray(version.is_null()) | _unfit(version)
        return faults


def _column(table: pa.Table, name: str) -> Any:
    """JSON leaves out a key that is null in every row of a batch."""
    return table[name] if name in table.column_names else pa.nulls(len(table), pa.string())


def _places_as_ids(batch: Batch, time: Any) -> pa.Array:
    """With the time, so that tomorrow's rows under today's file name do not replace today's."""
    if batch.first_row is None:
        raise InputError(f"Rows of {batch.origin} have no fixed place, so columns.id must name a column.")
    parts = (np.arange(len(time)) + batch.first_row, time // 1_000_000)
    texts = (pa.array(numbers).cast(pa.string()) for numbers in parts)
    return pc.binary_join_element_wise(batch.log or batch.origin, *texts, "#")


def _judge_labels(
    label: pa.Array, series: Series | None, where: str, strict: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Flags for rows with a label to keep, and for rows with something else in its place."""
    unfit = _unfit(label)
    if series is None:
        return np.asarray(label.is_valid()) & ~unfit, unfit
    numbers, bad = series.labels.encode(label)
    bad = bad | series.baseline.loss.undefined(numbers) | unfit
    good = ~np.isnan(numbers) & ~bad
    if strict and bad.sum() > good.sum():
        raise series.labels.refusal(label, where)
    return good, bad


def _unfit(text: pa.Array) -> np.ndarray:
    """Flags for text that a database index cannot hold."""
    unfit = pc.or_(pc.greater(pc.binary_length(text), MAX_ID_BYTES), pc.match_substring(text, "\0"))
    return np.asarray(unfit.fill_null(False))


def as_json(table: pa.Table) -> list[str]:
    text = pa.table([as_text(column) for column in table.columns], table.column_names)
    return [json.dumps(row, ensure_ascii=False) for row in text.to_pylist()]
