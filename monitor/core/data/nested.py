"""From nested records to flat rows, in two steps.

`extract` takes what is wanted out of each record, and drops the rest, so that its result may be stored.
`expand` then gives each row of a request a row of its own, which needs the names of the model's inputs.
"""

import csv
import json
import re
from collections.abc import Collection, Mapping, Sequence
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.core.data.envelopes import FEATURES, HALF, RESPONSE, Envelope, FailedRequest
from monitor.core.data.paths import Path, decoded, encoded
from monitor.core.data.payloads import parse_body, rows_in
from monitor.core.data.tables import holds_lists
from monitor.core.data.values import array_of, as_ids, as_text, name_key, table_of_records
from monitor.core.errors import InputError
from monitor.core.secrets import masked

COUNT = "__count"  # of the rows in a record
FAULT, RAW = "__fault", "__raw"  # why a record gives no rows, and its text
RECORD, ROW = "__record", "request_row"  # a row's record, and its place in that
BAD_PAYLOAD, FAILED_REQUEST = "bad_payload", "failed_request"
UNEVEN_ROWS, WRONG_WIDTH = "uneven_rows", "wrong_width"
# Every key becomes a column of every row, so ids used as keys would exhaust memory.
MAX_KEYS = 10_000
# Of one request, logged or pushed.
MAX_ROWS, MAX_CELLS = 100_000, 20_000_000
# What taking apart a record of an unexpected shape raises.
MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, RecursionError, csv.Error)


def extract(
    records: pa.Table,
    paths: Mapping[str, Path],
    envelope: Envelope | None,
    predictions: Collection[str],
    ignored: Collection[str],
) -> pa.Table:
    """A column for each path, with lists and objects as JSON; and COUNT, FAULT and RAW."""
    holders = {name for path in paths.values() for name in path.holders}
    hidden, found = set(map(name_key, ignored)), list[dict[str, Any]]()
    for raw in records.to_pylist(maps_as_pydicts="lossy"):
        try:
            record = {name: decoded(value) for name, value in raw.items()}
            record |= envelope.open(record) if envelope else {}
            if any(isinstance(record.get(name), str | bytes) and record[name].strip() for name in holders):
                raise ValueError("no JSON")
            values = {name: path.search(record) for name, path in paths.items()}
            if values.get(FEATURES) is not None:
                values[FEATURES] = _feature_rows(values[FEATURES], hidden)
            elif envelope and FEATURES in values and record.get(HALF) != RESPONSE:
                raise ValueError("no request")
            # A list of predictions may be one row's classes.
            sizes = [len(v) for name, v in values.items() if isinstance(v, list) and name not in predictions]
            cells = {name: encoded(v) if isinstance(v, dict | list) else v for name, v in values.items()}
            found.append(cells | {COUNT: max(sizes, default=1)})
        except (FailedRequest, *MISSHAPEN) as error:
            text = json.dumps(raw, default=str)
            reason = FAILED_REQUEST if isinstance(error, FailedRequest) else BAD_PAYLOAD
            found.append({FAULT: reason, RAW: masked(text) if ignored else text, COUNT: 1})
    return pa.table(
        {name: array_of([one.get(name) for one in found]) for name in (*paths, COUNT, FAULT, RAW)}
    )


def _feature_rows(features: Any, hidden: Collection[str]) -> list[Any]:
    rows = rows_in(parse_body(features) or {} if isinstance(features, str | bytes) else features)
    if not all(isinstance(row, dict | list) for row in rows):
        raise ValueError("no features")
    keys = len({key for row in rows if isinstance(row, dict) for key in row})
    if keys > MAX_KEYS or len(rows) > MAX_ROWS or keys * len(rows) > MAX_CELLS:
        raise ValueError("too large")
    return _without_keys(rows, hidden) if hidden else rows


def without_keys(table: pa.Table, names: Collection[str]) -> pa.Table:
    """With no key of these names, at any depth, in the cells that hold objects or JSON."""
    hidden = set(map(name_key, names))
    spellings = "|".join(re.escape(key).replace("_", r"[_\s]+") for key in hidden)
    for at, column in enumerate(table.columns if hidden else ()):
        if pa.types.is_nested(column.type) or column.type in (pa.string(), pa.large_string()):
            texts = as_text(column)
            found = pc.match_substring_regex(texts, rf'"\s*({spellings})\s*\\*"\s*:', ignore_case=True)
            if pc.any(found).as_py():
                # Text that names a key and is no JSON, as when it is cut short, may hold the value anywhere.
                cells = [decoded(text) for text in texts.filter(found).to_pylist()]
                clean = [
                    masked(c) if isinstance(c, str) else encoded(_without_keys(c, hidden)) for c in cells
                ]
                texts = pc.replace_with_mask(texts, found.fill_null(False), pa.array(clean, pa.string()))
                table = table.set_column(at, table.column_names[at], texts)
    return table


def _without_keys(value: Any, hidden: Collection[str]) -> Any:
    match decoded(value):
        case dict(cells):
            return {key: _without_keys(c, hidden) for key, c in cells.items() if name_key(key) not in hidden}
        case list(items):
            return [_without_keys(item, hidden) for item in items]
    return value


def expand(
    records: pa.Table,
    names: Collection[str],
    predictions: Collection[str],
    ids: Sequence[str],
    inputs: Sequence[str],
) -> tuple[pa.Table, pa.Table | None]:
    """The rows of `extract`'s records, with RECORD and ROW; and their features, if the records have any.

    In the columns `names`, a list has a value for each row. `inputs` names the features in a bare list.
    """
    present = [name for name in (*names, FEATURES) if name in records.column_names]
    lists = {
        name: list(map(decoded, records[name].to_pylist())) for name in present if holds_lists(records[name])
    }
    vectors = [row for rows in lists.get(FEATURES, ()) for row in rows or () if isinstance(row, list)]
    inputs = inputs or [f"f{at}" for at in range(mode(map(len, vectors)) if vectors else 0)]
    counts, faults, raw = (records[name].to_pylist() for name in (COUNT, FAULT, RAW))
    counts = [1 if count is None else count for count in counts]
    cells: dict[str, list[Any]] = {name: [] for name in lists}
    for at, count in enumerate(counts if lists else ()):
        values_of = {name: by_row(column[at], count, name in predictions) for name, column in lists.items()}
        fault = None
        if any(len(values) != count for values in values_of.values()):
            fault = UNEVEN_ROWS
        elif any(isinstance(row, list) and len(row) != len(inputs) for row in values_of.get(FEATURES, ())):
            fault = WRONG_WIDTH
        if fault:
            faults[at], raw[at], counts[at] = fault, as_record(records, at), 1
        for name, values in values_of.items():
            cells[name] += [None] if fault else values

    record = np.repeat(np.arange(len(counts)), counts)
    place = np.arange(len(record)) - np.searchsorted(record, record)
    columns = {name: records[name].take(record) for name in records.column_names if name not in lists}
    columns |= {name: array_of(values) for name, values in cells.items() if name != FEATURES}
    columns |= {FAULT: array_of(faults).take(record), RAW: array_of(raw).take(record)}
    columns |= {RECORD: pa.array(record), ROW: pa.array(place)}
    if ids and set(ids) <= set(records.column_names) and ROW not in ids:
        listed = np.any([[isinstance(v, list) for v in lists.get(name, counts)] for name in ids], axis=0)
        if (shared := ((np.array(counts) > 1) & ~listed)[record]).any():
            own = as_ids(columns[ids[-1]])
            numbered = pc.binary_join_element_wise(own, columns[ROW].cast(own.type), pa.scalar("#", own.type))
            columns[ids[-1]] = pc.if_else(shared, numbered, own)
    table = pa.table({name: column for name, column in columns.items() if name not in (COUNT, FEATURES)})
    return table, _features(cells[FEATURES], inputs) if cells.get(FEATURES) else None


def as_record(records: pa.Table, at: int) -> str:
    """For someone who wants to know why it was set aside."""
    one = records.slice(at, 1)
    cells = {name: as_text(one[name])[0].as_py() for name in one.column_names if name not in (COUNT, HALF)}
    return encoded({name.strip("_"): decoded(cell) for name, cell in cells.items() if cell is not None})


def by_row(value: Any, count: int, is_prediction: bool) -> list[Any]:
    if not isinstance(value, list):
        # One score cannot be that of several rows.
        return [value] if is_prediction and value is not None else [value] * count
    if not is_prediction:
        return value
    rows = [value] if count == 1 and len(value) > 1 else value
    return [row[0] if isinstance(row, list) and len(row) == 1 else row for row in rows]


def _features(rows: Sequence[Any], inputs: Sequence[str]) -> pa.Table | None:
    if len({key for row in rows if isinstance(row, dict) for key in row}) > MAX_KEYS:
        raise InputError(f"The features have over {MAX_KEYS:,} distinct keys. Keys must be column names.")
    named = [dict(zip(inputs, row, strict=True)) if isinstance(row, list) else row or {} for row in rows]
    return table_of_records(named) if any(named) else None
