"""A model's input columns, and rows encoded for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from monitor.core.data.values import Column, as_numbers, distinct, is_missing, spelling_key
from monitor.core.errors import InputError, listed, nearest


@dataclass(frozen=True)
class Feature:
    """An input column: a number, or a category when it has `levels`."""

    name: str
    levels: tuple[Any, ...] | None = None

    @cached_property
    def _codes(self) -> dict[str | float, int]:
        levels = list(enumerate(self.levels or ()))
        loose = {spelling_key(level): code for code, level in levels}
        return loose | {str(level): code for code, level in levels}

    def code(self, text: str) -> int | None:
        return self._codes.get(text, self._codes.get(spelling_key(text)))


@dataclass(frozen=True)
class Inputs:
    """Rows as a float64 (rows, features) matrix: numbers, category codes, and NaN for missing.

    Categories that a feature does not know get the codes after its levels, and `unseen` names them.
    """

    features: Sequence[Feature]
    matrix: np.ndarray
    unseen: dict[int, list[str]]
    unreadable: np.ndarray  # by feature: cells of a number column that held something else

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: slice | np.ndarray) -> "Inputs":
        return replace(self, matrix=take_rows(self.matrix, rows))

    def known(self) -> np.ndarray:
        """The matrix with unseen categories as missing."""
        matrix = self.matrix.copy(order="K") if self.unseen else self.matrix
        for index in self.unseen:
            matrix[matrix[:, index] >= len(self.features[index].levels or ()), index] = np.nan
        return matrix

    def values(self, index: int) -> np.ndarray:
        """One column as users wrote it: numbers, or category names with NaN for missing."""
        column, levels = self.matrix[:, index], self.features[index].levels
        if levels is None:
            return column
        names = np.array([*levels, *self.unseen.get(index, ()), np.nan], object)
        return names[np.nan_to_num(column, nan=-1).astype(np.int64)]

    def frame(self) -> pd.DataFrame:
        columns = {feature.name: self.values(i) for i, feature in enumerate(self.features)}
        # Object columns keep whole-number categories whole beside a missing value.
        return pd.DataFrame({name: pd.Series(v, dtype=v.dtype) for name, v in columns.items()})


def take_rows(array: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    """`array[rows]`, keeping each column together in memory, as everything here reads them."""
    if isinstance(rows, slice) or not array.flags.f_contiguous:
        return array[rows]
    return array.T.take(np.flatnonzero(rows) if rows.dtype == np.bool_ else rows, axis=-1).T


def encode(features: Sequence[Feature], table: pa.Table) -> Inputs:
    """Columns go by name. One that `table` lacks is missing in every row."""
    matrix = np.full((len(table), len(features)), np.nan, order="F")
    unseen, unreadable = {}, np.zeros(len(features), np.int64)
    present = set(table.column_names)
    for index, feature in enumerate(features):
        if feature.name not in present:
            continue
        if feature.levels is None:
            matrix[:, index], other = as_numbers(table[feature.name])
            unreadable[index] = other.sum()
            continue
        texts, positions = distinct(table[feature.name])
        codes = {text: feature.code(text) for text in texts}
        new = sorted(text for text, code in codes.items() if code is None and not is_missing(text))
        codes.update({text: len(feature.levels) + n for n, text in enumerate(new)})
        matrix[:, index] = np.array([*(codes[text] for text in texts), None], float)[positions]
        if new:
            unseen[index] = new
    return Inputs(features, matrix, unseen, unreadable)


def dense(matrix: Any, absent_is_missing: bool) -> np.ndarray:
    """A SciPy sparse matrix with its absent cells as a model reads them."""
    cells = matrix.tocoo()
    rows = np.full(matrix.shape, np.nan if absent_is_missing else 0.0)
    rows[cells.row, cells.col] = cells.data
    return rows


def holds_text(column: Column) -> bool:
    """Whether most of a column's values are not numbers."""
    numbers, other = as_numbers(column)
    return bool(other.sum() > np.count_nonzero(~np.isnan(numbers)))


def levels_in(column: Column) -> tuple[str, ...]:
    # Words such as "None" or "NA" are real categories as often as they are missing values.
    blank = ("", "nan", "null", "<na>", "#n/a")
    return tuple(sorted({v for v in distinct(column)[0] if v.strip().lower() not in blank}))


def require_columns(found: Sequence[str], needed: Sequence[str], where: str) -> None:
    present = set(found)
    absent = [name for name in needed if name not in present]
    if absent:
        spare = sorted(present - set(needed)) or found
        others = f" It also lacks {listed(absent[1:])}." if absent[1:] else ""
        raise InputError(
            f'{where} has no column "{absent[0]}". {nearest(absent[0], spare)}{others} '
            "Add or rename the column, or correct its name in the settings."
        )


def require_types(inputs: Inputs, table: pa.Table, where: str) -> None:
    """Refuse a column that holds the wrong kind of value throughout."""
    for index, feature in enumerate(inputs.features):
        column = inputs.matrix[:, index]
        if feature.levels is None:
            wrong = inputs.unreadable[index] > np.count_nonzero(~np.isnan(column))
            needs = "numbers; log the values as the model received them"
        else:
            unseen = np.count_nonzero(column >= len(feature.levels))
            wrong = unseen >= 20 and not np.any(column < len(feature.levels))
            needs = f"categories such as {listed(feature.levels[:3])}; log their names"
        if wrong:
            found = listed(distinct(table[feature.name])[0][:3])
            raise InputError(f'{where}: column "{feature.name}" holds {found}, but the model needs {needs}.')
