"""Lays a sample of nested records out flat, with a column for each path, so that they can be guessed at."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from monitor.config.settings import Columns
from monitor.core.data.envelopes import FEATURES, HALF, PAIR, REQUEST, Envelope, FailedRequest, envelope_of
from monitor.core.data.nested import FAULT, MISSHAPEN, RECORD, ROW, by_row
from monitor.core.data.paths import decoded, encoded, path_of
from monitor.core.data.payloads import parse_body, rows_in
from monitor.core.data.values import array_of, as_text, name_key
from monitor.core.errors import InputError
from monitor.core.model import Model
from monitor.onboarding.names import FEATURES_NAMES, ID_NAMES, OUTPUT_NAMES, PREDICTION_NAMES, named
from monitor.runtime.reading import Layout

MAX_RECORDS, WALKED_RECORDS, MAX_DEPTH = 4000, 50, 6
# An envelope's fields that hold the request again.
PAYLOADS = (REQUEST, "captureData", "groundTruthData", "data", "data_base64", FEATURES, HALF, PAIR)

Record = dict[str, Any]


@dataclass(frozen=True)
class Flat:
    table: pa.Table
    format: str | None = None
    features: str | None = None  # the path to them
    request_id: str | None = None
    inputs: list[str] = field(default_factory=list)  # the columns that came from the features
    is_bare: bool = False  # they came as a list, with no names


def flatten(table: pa.Table, model: Model | None, inputs: Sequence[str], has_features: bool = True) -> Flat:
    """`inputs` names the features in a bare list, if anything does."""
    envelope = None if "timestamp" in table.column_names else envelope_of(table.column_names)
    if not envelope and not any(map(_is_nested, table.columns)):
        return Flat(table)
    # The first of each set of records with the same columns, as requests and responses may have a file each.
    shapes = np.packbits([column.is_valid() for column in table.columns], axis=0).T
    kinds = pd.Series(list(map(bytes, shapes)))
    firsts = kinds.groupby(kinds).cumcount().sort_values(kind="stable")[:MAX_RECORDS].index
    records = table.take(np.sort(firsts)).to_pylist(maps_as_pydicts="lossy")
    path = request_id = None
    if envelope:
        records = _opened(records, envelope)
        path = FEATURES if FEATURES in records[0] else None
    nodes = _nodes(records, PAYLOADS if envelope else ())
    if has_features and not envelope:
        path = _features_path(nodes, table.column_names, model)
        request_id = path and _request_id(records, path, nodes)
    records = _paired(records, request_id or PAIR)

    rows = _feature_rows(records, path, inputs) if path else _listed_rows(records, nodes, bool(envelope))
    counts = Counter(rows[RECORD].to_pylist())
    columns = {
        name: column
        for name, value in nodes.items()
        if not (_keys(value) or (path and re.match(rf"{re.escape(path)}($|[.\[])", name)))
        and (column := _column(name, records, counts, name in table.column_names)) is not None
    }
    inner = [name for name in rows.column_names if name not in (RECORD, ROW)]
    is_bare = bool(path) and not _keys(path_of(path or "").search(records[next(iter(counts))]))
    flat = pa.table({name: rows[name] for name in inner} | columns)
    return Flat(
        flat, envelope.format if envelope else None, None if envelope else path, request_id, inner, is_bare
    )


def _is_nested(column: pa.ChunkedArray) -> bool:
    values = column.drop_null()[:WALKED_RECORDS].to_pylist()
    return any(isinstance(decoded(value), dict | list) or _as_vector(value) for value in values)


def _as_vector(value: Any) -> list[Any] | None:
    """Numbers with commas between them. Two could be one number with a decimal comma."""
    is_line = isinstance(value, str) and re.fullmatch(r"[-+\d.eE, ]+", value) and value.count(",") > 2
    return parse_body(value)[0] if is_line else None


def _opened(records: Sequence[Record], envelope: Envelope) -> list[Record]:
    opened = []
    for record in records:
        with suppress(FailedRequest, *MISSHAPEN):
            opened.append(envelope.open(record := {name: decoded(v) for name, v in record.items()}))
            opened[-1] |= {name: value for name, value in record.items() if name not in opened[-1]}
    if not opened:
        raise InputError(f"These look like {envelope.format} records, but none has a payload of JSON or CSV.")
    return opened


def _nodes(records: Sequence[Record], skipped: Sequence[str]) -> dict[str, Any]:
    """Each path that leads somewhere, with a value that it leads to."""
    nodes: dict[str, Any] = {}
    for record in records[:: max(1, len(records) // WALKED_RECORDS) | 1]:  # Odd, as halves may alternate.
        for name, value in record.items():
            for path, found in _walk(name, _quoted(name), value, MAX_DEPTH) if name not in skipped else ():
                if nodes.get(path) is None:
                    nodes[path] = found
    return nodes


def _walk(path: str, prefix: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    yield path, (value := _as_vector(value) or decoded(value))
    if depth and _keys(value):
        for key, inner in rows_in(value)[0].items():
            deeper = f"{prefix}{'[*]' * isinstance(value, list)}.{_quoted(key)}"
            yield from _walk(deeper, deeper, inner, depth - 1)


def _quoted(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else encoded(key)


def _keys(value: Any) -> list[str]:
    """Of an object, or of the first in a list."""
    first = next(iter(rows_in(value)), None)
    return list(first) if isinstance(first, dict) else []


def _width(value: Any) -> int:
    first = next(iter(rows_in(value)), None)
    cells = first.values() if isinstance(first, dict) else first if isinstance(first, list) else ()
    return sum(not isinstance(cell, dict | list) for cell in cells)


def _features_path(nodes: dict[str, Any], columns: Sequence[str], model: Model | None) -> str | None:
    holders = {
        path: value
        for path, value in nodes.items()
        if _width(value) and not named((*PREDICTION_NAMES, *OUTPUT_NAMES, "response"), [path])
    }
    if model and model.names:
        needed = {name_key(name): name for name in model.names}
        needed = {key: name for key, name in needed.items() if key not in map(name_key, columns)}
        if not needed:
            return None
        for path, value in holders.items():
            if needed.keys() <= set(map(name_key, _keys(value))):
                return path
        leaves = {name_key(path_of(path).last): path for path in nodes if "[*]" not in path}
        if needed.keys() <= leaves.keys():
            return "{" + ", ".join(f"{_quoted(name)}: {leaves[key]}" for key, name in needed.items()) + "}"
    width = model and (len(model.names) if model.names else model.width)
    fitting = [path for path, value in holders.items() if _width(value) == width]
    likely = [
        p for p, value in holders.items() if named(FEATURES_NAMES, [p]) or _width(value) >= len(columns)
    ]
    return max(fitting or likely, key=lambda path: _width(holders[path]), default=None)


def _request_id(records: Sequence[Record], features: str, nodes: dict[str, Any]) -> str | None:
    """What the records with no features share with those that have them, one to one."""
    requests = [record for record in records if path_of(features).search(record) is not None]
    responses = [record for record in records if path_of(features).search(record) is None]
    for path in sorted(nodes, key=lambda path: not named(ID_NAMES, [path])) if responses else ():
        asked, answered = ({str(path_of(path).search(r)) for r in half} for half in (requests, responses))
        if min(len(asked) / len(requests), len(answered) / len(responses)) > 0.9 and asked & answered:
            return path
    return None


def _paired(records: Sequence[Record], key: str) -> list[Record]:
    whole: dict[Any, Record] = {}
    for at, record in enumerate(records):
        shared = path_of(key).search(record)
        merged = whole.setdefault(at if shared is None else str(shared), {})
        merged |= _merged(merged, record)
    return list(whole.values())


def _merged(first: Any, second: Any) -> Any:
    first, second = decoded(first), decoded(second)
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _merged(first.get(key), second.get(key)) for key in first | second}
    return second if first is None else first


def _feature_rows(records: Sequence[Record], path: str, inputs: Sequence[str]) -> pa.Table:
    found = [path_of(path).search(record) for record in records]
    texts = [value if isinstance(value, str | None) else encoded(value) for value in found]
    layout = Layout("predictions", Columns(features="__logged"), [ROW], inputs)
    rows = layout.rows(layout.records(pa.table({"__logged": pa.array(texts, pa.string())})))
    has_features = np.array([value is not None for value in found])[np.asarray(rows[RECORD])]
    rows = rows.filter(has_features & np.asarray(rows[FAULT].is_null()))
    if not rows:
        raise InputError(
            f"The features in the log are no objects, nor lists of the model's {len(inputs)} inputs."
        )
    return rows.select([name for name in rows.column_names if name == RECORD or not name.startswith("__")])


def _listed_rows(records: Sequence[Record], nodes: dict[str, Any], is_envelope: bool) -> pa.Table:
    """With no features to count them by, a record has a row for each of its objects or labels."""
    path = "label" if is_envelope else next((path for path in nodes if "[*]" in path), None)
    items = [path_of(path).search(record) if path else None for record in records]
    counts = [len(found) if isinstance(found, list) else 1 for found in items]
    return pa.table({RECORD: np.repeat(np.arange(len(records)), counts)})


def _column(path: str, records: Sequence[Record], counts: Counter[int], is_own: bool) -> pa.Array | None:
    """None if it does not give one value a row."""
    cells, is_id = list[Any](), bool(named(ID_NAMES, [path]))
    for at, count in counts.items():
        value = decoded(records[at].get(path)) if is_own else path_of(path).search(records[at])
        if is_id and count > 1 and isinstance(value, str | int):
            value = [f"{value}#{row}" for row in range(count)]
        if len(values := by_row(value, count, isinstance(value, list))) != count:
            return None
        cells += values
    column = array_of(cells)
    return as_text(column) if pa.types.is_null(column.type) else column
