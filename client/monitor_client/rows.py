"""From the arguments of a call to lines of JSON. NumPy's and pandas' types are known by their methods."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from datetime import date, datetime, timezone
from enum import Enum
from typing import Any, NamedTuple

PREDICTIONS, LABELS = "predictions", "labels"
# By stream: the columns of a call's time and value. The monitor renames them to those of its settings.
COLUMNS = {PREDICTIONS: ("timestamp", "score"), LABELS: ("label_time", "label")}
# The monitor names the values in this column after the model's inputs.
BARE_FEATURES = "__features"
SCALARS = frozenset({str, int, float, bool, type(None)})
# The monitor would hang up on a much larger one, and the rows behind it would wait for ever.
MAX_ROW_BYTES = 8 << 20


class Call(NamedTuple):
    stream: str
    time: float
    rows: int
    id: Any
    features: Any
    value: Any  # the score or the label
    columns: dict[str, Any]


class Unusable(ValueError):
    """The text says why, and quotes no value."""


def is_batch(id: Any) -> bool:
    return type(id) not in SCALARS and (
        isinstance(id, (list, tuple, range)) or len(getattr(id, "shape", ())) > 0
    )


def snapshot(value: Any) -> Any:
    """The caller may go on to change what it passed."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, (dict, Mapping)):  # `dict` is much the quicker test.
        return dict(value)
    if isinstance(value, (list, tuple)):
        if hasattr(value, "_asdict"):
            return value._asdict()
        return list(value) if not value or type(value[0]) in SCALARS else [snapshot(item) for item in value]
    return copy.copy(value) if hasattr(value, "__copy__") or is_dataclass(value) else value


def rows_of(call: Call) -> list[dict[str, Any]]:
    batch = is_batch(call.id)

    def by_row(value: Any) -> list[Any]:
        return _of_batch(value, call.rows) if batch else [_unwrapped(value)]

    time_name, value_name = COLUMNS[call.stream]
    columns = {name: _plain(column) for name, column in call.columns.items()}
    columns = {name: by_row(c) if isinstance(c, list) else [c] * call.rows for name, c in columns.items()}
    values = [_unwrapped(value) for value in by_row(_plain(call.value))]
    features = _plain(call.features, by_name=not batch)
    if not batch and not (isinstance(features, list) and isinstance(features[0], (list, dict))):
        features = [features]  # Otherwise it is a batch of one, as a model takes it.
    now = datetime.fromtimestamp(call.time, timezone.utc).isoformat()
    rows = []
    for at, (row_id, inputs) in enumerate(zip(by_row(_plain(call.id)), _of_batch(features, call.rows))):
        own = {name: column[at] for name, column in columns.items()}
        own.update({**_named(row_id, "id"), **_named(values[at], value_name)})
        inputs = _named(inputs, BARE_FEATURES)
        for name in own.keys() & inputs.keys():
            if own[name] != inputs[name]:
                raise Unusable(f'a feature is called "{name}"; give that argument another name, in a dict')
        rows.append({time_name: now, **inputs, **own})
    return rows


def line_of(row: dict[str, Any]) -> bytes:
    text = json.dumps(row, ensure_ascii=False, separators=(",", ":"), default=_as_json)
    if len(line := text.encode(errors="replace") + b"\n") > MAX_ROW_BYTES:
        raise Unusable(f"a row is larger than {MAX_ROW_BYTES >> 20} MiB")
    return line


def _plain(value: Any, by_name: bool = False) -> Any:
    """Lists and dictionaries. A Series is one row's features if `by_name`, and otherwise a column."""
    if isinstance(value, (list, range)):
        return [item if type(item) in SCALARS else _plain(item, by_name=True) for item in value]
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if hasattr(value, "to_dicts"):
        return value.to_dicts()
    if hasattr(value, "iloc") and value.ndim == 2:
        return value.to_dict("records") if _are_names(value.columns) else value.to_numpy(object).tolist()
    if hasattr(value, "iloc") and by_name and _are_names(value.index):
        return value.to_dict()
    if hasattr(value, "toarray"):
        raise Unusable("a sparse matrix does not say what its empty cells mean; log a dense one")
    if getattr(getattr(value, "dtype", None), "names", None):
        return [dict(zip(value.dtype.names, row)) for row in value.reshape(-1).tolist()]
    if hasattr(value, "to_list"):
        return value.to_list()
    return value.tolist() if hasattr(value, "tolist") else value


def _named(value: Any, name: str) -> dict[str, Any]:
    return value if isinstance(value, dict) else {} if value is None else {name: value}


def _are_names(labels: Any) -> bool:
    return all(isinstance(label, str) for label in labels)


def _of_batch(value: Any, count: int) -> list[Any]:
    """A value for each row, from rows or from columns by name."""
    if value is None:
        return [None] * count
    if isinstance(value, dict):
        columns = [_of_batch(_plain(column), count) for column in value.values()]
        return [{name: column[at] for name, column in zip(value, columns)} for at in range(count)]
    if not isinstance(value, list) or len(value) != count:
        raise Unusable("the arguments of a batch differ in length")
    return value


def _unwrapped(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _as_json(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.value if isinstance(value, Enum) else str(value)
