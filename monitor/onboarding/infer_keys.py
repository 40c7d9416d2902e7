"""Guesses what identifies a row, and what its label meets it on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.core.data.paths import path_of
from monitor.core.data.tables import keys_of
from monitor.core.data.values import as_numbers, distinct, name_key
from monitor.onboarding.names import ID_NAMES, all_named, named, words

# With fewer rows, a measurement may be distinct in each by chance.
FEWEST_ROWS = 200
# A log may repeat a few rows, and a file of labels may correct a few.
NEARLY_UNIQUE = 0.9


@dataclass(frozen=True)
class Keys:
    id: list[str]
    join: list[str] = field(default_factory=list)
    # Each column that the two meet on: its name in the log, and among the labels.
    pairs: dict[str, str] = field(default_factory=dict)


def guess_keys(log: pa.Table, spare: Sequence[str], labels: pa.Table | None, no_keys: Sequence[str]) -> Keys:
    """`spare` are the log's columns that are no inputs of the model."""
    by_name = all_named(ID_NAMES, spare)
    unique = [name for name in spare if name not in no_keys and _could_be_ids(log[name])]
    own = next((name for name in by_name if _is_unique(log, [name])), None) or next(
        iter(by_name + unique), None
    )
    if labels is None:
        return Keys([own] if own else [])
    theirs = [n for n in labels.column_names if n not in no_keys and len(distinct(labels[n])[0]) > 1]
    alike = {name_key(path_of(name).last): name for name in theirs}
    shared = {name: alike[key] for name in log.column_names if (key := name_key(path_of(name).last)) in alike}
    # Small whole numbers are in many columns, so those that are not called alike must be called ids.
    id_like = [name for name in theirs if _is_called_id(name) or _could_be_ids(labels[name])]
    ours = [name for name in log.column_names if name in by_name + unique or _is_called_id(name)]
    pairs = [*shared.items(), *((name, other) for name in ours for other in id_like)]
    overlaps = {pair: _overlap(log, labels, *pair) for pair in pairs if pair[0] in ours}
    for name, other in overlaps:
        if overlaps[name, other] > max(overlaps.values()) / 2 and _is_unique(log, [name]):
            return Keys([_either(name, other)], pairs={name: other})

    common = {name: other for name, other in shared.items() if _overlap(log, labels, name, other)}
    if not common:
        fallback = named(ID_NAMES, list(shared)) or next(iter(shared), own)
        return Keys([fallback] if fallback else [])
    names = [_either(*pair) for pair in common.items()]
    if _is_unique(log, list(common)):
        return Keys(names, pairs=common)
    return Keys([own] if own and _is_unique(log, [own]) else [], names, common)


def _either(name: str, other: str) -> str:
    """A name that finds the column in both."""
    if name_key(other) in (name_key(name), name_key(path_of(name).last)):
        return name
    return " || ".join(
        one if one.isidentifier() or path_of(one).holders else f'"{one}"' for one in (name, other)
    )


def _is_called_id(name: str) -> bool:
    return words(path_of(name).last).rpartition("_")[2] in ("id", "uuid", "key")


def _overlap(log: pa.Table, labels: pa.Table, name: str, other: str) -> int:
    return (
        pc.sum(pc.is_in(pc.unique(keys_of(log, [name]).drop_null()), keys_of(labels, [other]))).as_py() or 0
    )


def _is_unique(table: pa.Table, names: Sequence[str]) -> bool:
    return pc.count_distinct(keys_of(table, names)).as_py() >= NEARLY_UNIQUE * len(table)


def _could_be_ids(column: pa.ChunkedArray) -> bool:
    """Distinct in every row, and no measurement."""
    values = distinct(column)[0]
    numbers = as_numbers(column)[0]
    counts_up = np.isnan(numbers).all() or (np.diff(numbers) >= 1).all()
    return (
        len(values) == len(column) >= FEWEST_ROWS and bool(counts_up) and not pa.types.is_nested(column.type)
    )
