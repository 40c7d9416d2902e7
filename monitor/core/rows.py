"""Stored rows, joined with all that is known of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monitor.core.explained import Explained
from monitor.core.inputs import Inputs
from monitor.core.values import as_numbers, as_text

# Columns that the store adds to what a source gave. TIME is microseconds since 1970.
ID, TIME, LABEL = "__id", "__time", "__label"


@dataclass(frozen=True)
class Rows:
    table: pa.Table  # as the source gave it, with ID and TIME
    inputs: Inputs
    explained: Explained
    label: np.ndarray  # NaN until it comes
    bad_label: np.ndarray  # flags: one came, but cannot be used
    logged: np.ndarray | None  # the served prediction, shaped like `explained.output`
    weight: np.ndarray

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        """A subset, by positions or flags."""
        rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return replace(
            self,
            table=self.table.take(rows),
            inputs=self.inputs[rows],
            explained=self.explained[rows],
            label=self.label[rows],
            bad_label=self.bad_label[rows],
            logged=None if self.logged is None else self.logged[rows],
            weight=self.weight[rows],
        )

    @property
    def time(self) -> np.ndarray:
        return np.asarray(self.table[TIME])

    @property
    def scored(self) -> np.ndarray:
        return np.isfinite(self.explained.output).all(axis=1)

    @property
    def has_shap(self) -> np.ndarray:
        return self.scored & ~np.isnan(self.explained.coupled[:, 0])

    @property
    def has_label(self) -> np.ndarray:
        return self.scored & ~np.isnan(self.label)


def latest_per_id(table: pa.Table) -> np.ndarray:
    """Positions, in order, of the row that stands for each id: the latest by TIME, then the last."""
    codes = np.asarray(table[ID].combine_chunks().dictionary_encode().indices)
    if not len(codes) or codes.max() == len(codes) - 1:
        return np.arange(len(codes))
    order = np.lexsort((np.asarray(table[TIME]), codes))
    return np.sort(order[np.r_[np.diff(codes[order]) != 0, True]])


def equal_rows(first: pa.Table, second: pa.Table) -> np.ndarray:
    """Flags by row, for tables of one schema and length. Missing equals missing."""
    same = np.ones(len(first), bool)
    for a, b in zip(first.columns, second.columns, strict=True):
        if pa.types.is_nested(a.type):
            same &= np.array([x == y for x, y in zip(a.to_pylist(), b.to_pylist(), strict=True)], bool)
        elif not pa.types.is_null(a.type):
            absent = pc.and_(pc.is_null(a, nan_is_null=True), pc.is_null(b, nan_is_null=True))
            same &= np.asarray(pc.or_(absent, pc.equal(a, b).fill_null(False)))
    return same


def lottery(ids: pa.ChunkedArray) -> np.ndarray:
    """A fixed random number per id. The lowest make a fair sample, whatever the order of arrival."""
    return pd.util.hash_array(ids.to_numpy(), categorize=False)


def lowest(numbers: np.ndarray, count: int) -> np.ndarray:
    """Flags for the `count` lowest numbers."""
    if len(numbers) <= count:
        return np.ones(len(numbers), bool)
    return numbers < np.partition(numbers, count)[count]


def logged_predictions(table: pa.Table, columns: Sequence[str], outputs: int) -> np.ndarray:
    """(rows, outputs), NaN where absent. From one column per class, or one that holds lists."""
    logged = np.full((len(table), max(outputs, len(columns))), np.nan)
    for index, name in enumerate(columns):
        if name not in table.column_names:
            continue
        column = table[name]
        if len(columns) > 1 or not (pa.types.is_nested(column.type) or outputs > 1):
            logged[:, index] = as_numbers(column)[0]
            continue
        if not pa.types.is_nested(column.type):  # As text: "[0.2, 0.5, 0.3]".
            column = pc.split_pattern(pc.utf8_trim(as_text(column), "[]{} "), ",")
        classes = max(outputs, 2)
        whole = np.asarray(pc.equal(pc.list_value_length(column), classes).fill_null(False))
        values = as_numbers(pc.list_flatten(column.filter(whole)))[0]
        logged[whole] = values.reshape(-1, classes)[:, -outputs:]
    return logged[:, -outputs:]
