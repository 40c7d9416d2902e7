"""What kind of feature a column is, from a sample of its values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monitor.core.data.inputs import Feature, Kind, encode, levels_in
from monitor.core.data.samples import sample
from monitor.core.data.summaries import Projected, Texts, Times, Vectors, as_lists, is_list
from monitor.core.data.tables import LABEL, TIME
from monitor.core.data.times import NO_TIME, read_times
from monitor.core.data.values import Column, as_numbers, as_text, distinct, is_missing, is_numeric, plain
from monitor.core.errors import InputError, listed

ISO_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?$"
LIST_OF_NUMBERS = r"^[\[{]\s*[-+.\d][-+.,\deE\s]*[\]}]$"
# A column is text, not a category, if this fraction of new rows would hold a value that was never seen.
NOVEL_FRACTION, FEWEST_TEXTS = 0.05, 50
DIRECTION_ROWS, TARGET_COLUMNS, TARGET_LEVELS = 8000, 200, 8


def is_typed(table: pa.Table, names: Sequence[str]) -> bool:
    """Whether these columns come from a format with types. In CSV, "7" and "null" may be 7 and null."""
    return any(table[name].type not in (pa.string(), pa.large_string(), pa.null()) for name in names)


def infer_kind(column: Column, typed: bool) -> Kind:
    column = plain(column).drop_null()
    if pa.types.is_boolean(column.type):
        return "boolean"
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return "time"
    if is_list(column.type):
        alike = len(column) and _usual_length(column)[1] > 0.9
        return "vector" if alike and is_numeric(column.type.value_type) else "text"
    if is_numeric(column.type):
        rounded = pa.types.is_integer(column.type) and np.abs(as_numbers(column)[0]).max(initial=0) > 2**53
        return "category" if rounded else "number"
    text = _present(column)
    numbers, other = as_numbers(text)
    if other.sum() <= np.count_nonzero(~other):
        if _fraction(text, "(?i)^(true|false)$") and np.isin(numbers, (0, 1)).all():
            return "boolean"
        padded = _fraction(text, r"^0\d") > 0
        return "category" if _fraction(as_text(column), r"^\d+$") == 1 and (typed or padded) else "number"
    if _fraction(text, ISO_TIME) > 0.9:
        return "time"
    if _fraction(text, LIST_OF_NUMBERS) > 0.9:
        return "vector" if _usual_length(as_lists(text))[1] > 0.9 else "text"
    # Good and Turing's estimate of the chance of a new value: the fraction that occur once.
    once = np.count_nonzero(np.bincount(distinct(text)[1]) == 1)
    prose = _fraction(text, r"\S\s+\S+\s+\S") > 0.5
    return "text" if once >= max(FEWEST_TEXTS, len(text) * (NOVEL_FRACTION if prose else 0.5)) else "category"


def feature_of(name: str, kind: Kind, table: pa.Table, typed: bool, zone: str) -> Feature:
    """`zone` is that of times which were logged with none."""
    column = plain(table[name])
    if kind == "number":
        whole = not pa.types.is_floating(column.type) and _fraction(_present(column), r"^-?\d+$") == 1
        return Feature(name, dtype="int" if whole else "float")
    if kind == "boolean":
        return Feature(name, dtype="bool")
    if kind == "category":
        return Feature(name, typed_levels(column), verbatim=typed)
    if kind == "text":  # CSV cannot tell an empty text from none, and vectorizers refuse none.
        return Feature(name, missing="empty", summary=Texts())
    if kind == "time":
        return _time_feature(name, table, zone)
    width = _usual_length(as_lists(column))[0]
    if not width:
        raise InputError(f'Column "{name}" holds no lists, so it is no vector. Correct it under `types`.')
    return Feature(name, missing="none", summary=Vectors(width=width))


def typed_levels(column: Column) -> tuple[Any, ...]:
    """In the order that pandas gives them, and of the type that was logged."""
    column = plain(column)
    if pa.types.is_boolean(column.type):
        return False, True
    texts = levels_in(column)
    if not is_numeric(column.type):
        return texts
    return tuple(sorted(int(text) if text.lstrip("-").isdigit() else float(text) for text in texts))


def stated_categories(frame: pd.DataFrame) -> dict[str, list[Any]]:
    """The levels of its categorical columns, in their order, which an Arrow table of it no longer has."""
    kinds = frame.dtypes.items()
    return {
        str(name): kind.categories.tolist() for name, kind in kinds if isinstance(kind, pd.CategoricalDtype)
    }


def with_directions(features: Sequence[Feature], reference: pa.Table) -> list[Feature]:
    """With each text's and vector's summary fitted to the other columns and the label."""
    if not any(isinstance(feature.summary, Projected) for feature in features):
        return list(features)
    table = reference.filter(sample(len(reference), DIRECTION_ROWS))
    others = [feature for feature in features if not feature.summary][:TARGET_COLUMNS]
    kind: Kind = "category" if as_numbers(table[LABEL])[1].any() else "number"
    targets = _standardised([*others, feature_of(LABEL, kind, table, False, "UTC")], table)
    fitted = []
    for feature in features:
        if isinstance(feature.summary, Texts | Vectors):
            rows = encode([feature], table)
            present = ~np.isnan(rows.matrix[:, 0])
            logged = rows.originals[0][present]
            # With nothing to go by, its own length or norm.
            known = targets[present] if targets.any() else feature.summary.traits(logged)[0][:, None]
            feature = replace(feature, summary=feature.summary.fitted(logged, known))
        fitted.append(feature)
    return fitted


def _standardised(features: Sequence[Feature], table: pa.Table) -> np.ndarray:
    """Numbers as ranks, and a flag for each common category."""
    parts = []
    for feature, column in zip(features, encode(features, table).matrix.T, strict=True):
        values = pd.Series(column)
        common = values.value_counts().index[:TARGET_LEVELS]
        parts += [values.rank()] if feature.levels is None else [1.0 * (values == code) for code in common]
    frame = pd.concat(parts, axis=1)
    return ((frame - frame.mean()) / frame.std()).fillna(0).to_numpy()


def _time_feature(name: str, table: pa.Table, zone: str) -> Feature:
    column = plain(table[name])
    aged = TIME in table.column_names and bool(np.mean(np.asarray(table[TIME]) != NO_TIME) > 0.5)
    if is_numeric(column.type):
        return Feature(name, dtype="object", summary=Times(zone, False, aged))
    own = getattr(column.type, "tz", None)
    if not pa.types.is_temporal(column.type):
        text = _present(column)
        if _fraction(text, ISO_TIME) < 0.5:
            raise InputError(
                f'Column "{name}" holds {listed(distinct(text)[0][:3])}, but a time feature must be a '
                "timestamp, a number or ISO 8601. Log it so, or call it text under `types`."
            )
        own = _zone_of(text, zone)
    return Feature(name, dtype="datetime", summary=Times(own or zone, own is not None, aged))


def _zone_of(text: pa.Array, zone: str) -> str | None:
    """Of times with an offset. Only a named `zone` can say how that changes with the seasons."""
    pattern = r"^(?P<clock>.*:\d\d(?:\.\d+)?) ?(?P<offset>Z|[+-]\d\d:?\d\d)$"
    found = pc.extract_regex(text, pattern)
    if not len(zoned := found.drop_null()):
        return None
    as_written, as_local = (
        read_times(t, ZoneInfo(zone))[0] for t in (text.filter(found.is_valid()), zoned.field(0))
    )
    if np.mean(as_written == as_local) > 0.99:  # Not all: one hour a year comes twice.
        return zone
    offsets = set(zoned.field(1).to_pylist())
    return offsets.pop() if len(offsets) == 1 and "Z" not in offsets else "UTC"


def _present(column: Column) -> pa.Array:
    texts, positions = distinct(column)
    return as_text(column).filter(np.array([*(not is_missing(text) for text in texts), False])[positions])


def _fraction(text: pa.Array, pattern: str) -> float:
    return float(np.mean(np.asarray(pc.match_substring_regex(text, pattern)))) if len(text) else 0.0


def _usual_length(lists: pa.Array) -> tuple[int, float]:
    """The commonest length, and the fraction of lists that have it."""
    counts = np.bincount(np.asarray(pc.list_value_length(lists).drop_null()), minlength=1)
    return int(counts.argmax()), counts.max() / max(counts.sum(), 1)
