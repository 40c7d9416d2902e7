"""A model's input columns, and rows encoded for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from monitor.core.data.summaries import Projected, Summary, Times, Vectors
from monitor.core.data.tables import TIME
from monitor.core.data.times import NO_TIME
from monitor.core.data.values import Column, as_numbers, distinct, is_missing, is_numeric, spelling_key
from monitor.core.errors import InputError, clipped, listed, nearest

Kind = Literal["number", "category", "boolean", "time", "text", "vector"]
Missing = Literal["nan", "none", "empty"]
MISSING_VALUES: dict[Missing, Any] = {"nan": np.nan, "none": None, "empty": ""}


@dataclass(frozen=True)
class Feature:
    """An input column: a category if it has `levels`; a time, text or vector if it has a `summary`."""

    name: str
    levels: tuple[Any, ...] | None = None
    summary: Summary | None = None
    # The rest says how a model that takes a data frame gets it. By default, as floats or objects.
    dtype: Literal["float", "int", "bool", "datetime", "category", "object"] | None = None
    missing: Missing = "nan"  # what stands for a null; a log does not tell these apart
    verbatim: bool = False  # whether an unknown category such as "null" or "NA" is a value, not a null

    @property
    def kind(self) -> Kind:
        if self.summary:
            return self.summary.kind
        return "category" if self.levels is not None else "boolean" if self.dtype == "bool" else "number"

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "boolean")

    @property
    def width(self) -> int:
        """How many values one cell holds."""
        return self.summary.width if isinstance(self.summary, Vectors) else 1

    @cached_property
    def _codes(self) -> dict[str | float, int]:
        levels = list(enumerate(self.levels or ()))
        loose = {spelling_key(level): code for code, level in levels}
        return loose | {str(level): code for code, level in levels}

    def code(self, text: str) -> int | None:
        return self._codes.get(text, self._codes.get(spelling_key(text)))

    def like_levels(self, text: str) -> Any:
        """An unseen category, as a number if the known ones are numbers."""
        number = spelling_key(text)
        if not self.levels or isinstance(self.levels[0], str) or isinstance(number, str):
            return text
        return int(text) if text.removeprefix("-").isdecimal() else number


@dataclass(frozen=True)
class Inputs:
    """Rows as a float64 (rows, features) matrix: numbers, category codes, summaries, and NaN for missing.

    Categories that a feature does not know get the codes after its levels, and `unseen` names them.
    Change cells with `with_column` or `mixed`, which keep `originals` in step with the matrix.
    """

    features: Sequence[Feature]
    matrix: np.ndarray
    unseen: dict[int, list[str]]
    unreadable: np.ndarray  # by feature: cells that held something of another kind
    # By feature, where the matrix does not hold all that the model needs: each row's value, as an object.
    originals: dict[int, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: slice | np.ndarray) -> "Inputs":
        originals = {index: values[rows] for index, values in self.originals.items()}
        return replace(self, matrix=take_rows(self.matrix, rows), originals=originals)

    def column(self, index: int) -> "Inputs":
        unseen = {0: self.unseen[index]} if index in self.unseen else {}
        originals = {0: self.originals[index]} if index in self.originals else {}
        return Inputs(
            [self.features[index]], self.matrix[:, [index]], unseen, self.unreadable[[index]], originals
        )

    def known(self) -> np.ndarray:
        """The matrix with unseen categories as missing."""
        matrix = self.matrix.copy(order="K") if self.unseen else self.matrix
        for index in self.unseen:
            matrix[matrix[:, index] >= len(self.features[index].levels or ()), index] = np.nan
        return matrix

    def values(self, index: int) -> np.ndarray:
        """One column for charts and tables: numbers, or category names with NaN for missing."""
        column, feature = self.matrix[:, index], self.features[index]
        if feature.levels is None:
            return column
        unseen = map(feature.like_levels, self.unseen.get(index, ()))
        names = np.array([*feature.levels, *unseen, np.nan], object)
        return names[np.nan_to_num(column, nan=-1).astype(np.int64)]

    def shown(self, index: int) -> np.ndarray:
        """As `values`, but with the beginning of each time, text or vector in place of its summary."""
        if not self.features[index].summary:
            return self.values(index)
        texts = [clipped(" ".join(str(value).split()), 60) for value in self.originals[index]]
        return np.where(np.isnan(self.matrix[:, index]), np.nan, np.array(texts, object))

    def logged(self, index: int) -> np.ndarray:
        """One column as it was logged: floats, or else objects."""
        if index in self.originals:
            return self.originals[index]
        feature, values = self.features[index], self.values(index)
        if feature.levels is not None:
            return np.where(np.isnan(self.matrix[:, index]), MISSING_VALUES[feature.missing], values)
        if feature.dtype not in ("int", "bool"):
            return values
        fits, cells = self._fits_dtype(index), values.astype(object)
        cells[fits] = values[fits].astype(feature.dtype)
        return cells

    def frame(self) -> pd.DataFrame:
        """As a model takes them."""
        return pd.DataFrame({feature.name: self._series(at) for at, feature in enumerate(self.features)})

    def _series(self, index: int) -> pd.Series:
        feature, column = self.features[index], self.matrix[:, index]
        if feature.dtype in ("int", "bool") and self._fits_dtype(index).all():
            return pd.Series(column.astype(feature.dtype))
        if feature.dtype == "category":
            known = column < len(feature.levels or ())
            return pd.Series(
                pd.Categorical.from_codes(np.where(known, column, -1).astype(int), feature.levels)
            )
        if feature.dtype == "datetime" and isinstance(feature.summary, Times):
            return feature.summary.parse(self.originals[index])
        values = column if feature.dtype == "int" else self.logged(index)
        # Object columns keep whole-number categories whole beside a missing value.
        return pd.Series(values, dtype=values.dtype)

    def _fits_dtype(self, index: int) -> np.ndarray:
        column = self.matrix[:, index]
        if self.features[index].dtype == "bool":
            return (column == 0) | (column == 1)
        return (column == np.trunc(column)) & (np.abs(column) < 2.0**63)

    def with_column(self, index: int, cells: np.ndarray | float, donors: "Inputs | None" = None) -> "Inputs":
        """With other `cells` in a column of the matrix.

        A time is moved to its new age. Any other value with a summary is replaced by the one, of the
        `donors`' or else these rows', whose summary is nearest.
        """
        matrix, originals = np.array(self.matrix, order="F"), dict(self.originals)
        matrix[:, index] = cells
        before, after = self.matrix[:, index], matrix[:, index]
        changed = (before != after) & ~(np.isnan(before) & np.isnan(after))
        if (feature := self.features[index]).summary:
            donors = donors or self
            values = donors.originals[index][_nearest(donors.matrix[:, index], after)]
            if feature.dtype == "datetime" and isinstance(feature.summary, Times):
                moved = feature.summary.parse(originals[index]) + pd.to_timedelta(before - after, unit="D")
                values = np.where(moved.isna(), values, moved.dt.round("s").astype(object))
            originals[index] = np.where(changed, values, originals[index])
        elif index in originals:
            values = replace(self, matrix=matrix, originals={}).logged(index)
            originals[index] = np.where(changed, values, originals[index])
        return replace(self, matrix=matrix, originals=originals)

    def mixed(self, other: "Inputs", keep: np.ndarray) -> "Inputs":
        """These rows' cells where the (rows, features) flags say `keep`, and elsewhere `other`'s."""
        unseen, theirs = dict(self.unseen), other.matrix.copy(order="K") if other.unseen else other.matrix
        for index, names in other.unseen.items():  # Their codes go after ours.
            column = theirs[:, index]
            column[column >= len(self.features[index].levels or ())] += len(unseen.get(index, []))
            unseen[index] = unseen.get(index, []) + names
        originals = {
            index: np.where(keep[:, index], self.logged(index), other.logged(index))
            for index in self.originals.keys() | other.originals.keys()
        }
        return replace(self, matrix=np.where(keep, self.matrix, theirs), unseen=unseen, originals=originals)

    def identities(self) -> np.ndarray:
        """The matrix with a hash in place of each summary, so that it depends on the values alone."""
        summaries = {at: feature.summary for at, feature in enumerate(self.features) if feature.summary}
        matrix = self.matrix.copy(order="K") if summaries else self.matrix
        for index, summary in summaries.items():
            values = self.originals[index]
            if isinstance(summary, Projected):
                matrix[:, index] = summary.digests(values)
            else:
                matrix[:, index] = pd.util.hash_array(summary.parse(values).to_numpy("datetime64[us]"))
        return matrix


def _nearest(numbers: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted number, the position of the nearest. NaN is nearest to NaN."""
    order = np.argsort(numbers, kind="stable")
    ordered = numbers[order[: np.count_nonzero(~np.isnan(numbers))]]
    places = np.searchsorted((ordered[1:] + ordered[:-1]) / 2, wanted)
    return order[np.where(np.isnan(wanted), -1, places)]


def take_rows(array: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    """`array[rows]`, keeping each column together in memory, as everything here reads them."""
    if isinstance(rows, slice) or not array.flags.f_contiguous:
        return array[rows]
    return array.T.take(np.flatnonzero(rows) if rows.dtype == np.bool_ else rows, axis=-1).T


def encode(features: Sequence[Feature], table: pa.Table) -> Inputs:
    """Columns go by name. One that `table` lacks is missing in every row."""
    matrix = np.full((len(table), len(features)), np.nan, order="F")
    unseen, originals, unreadable = {}, {}, np.zeros(len(features), np.int64)
    present = set(table.column_names)
    for index, feature in enumerate(features):
        column = table[feature.name] if feature.name in present else pa.nulls(len(table), pa.string())
        if feature.summary:
            scored = np.asarray(table[TIME]) if TIME in present else np.full(len(table), NO_TIME)
            logged, matrix[:, index], other = feature.summary.read(column, scored)
            logged[pd.isna(logged)] = MISSING_VALUES[feature.missing]
            originals[index], unreadable[index] = logged, other.sum()
            continue
        if feature.levels is None:
            matrix[:, index], other = as_numbers(column)
            unreadable[index] = other.sum()
            continue
        texts, positions = distinct(column)
        codes = {text: feature.code(text) for text in texts}
        new = sorted(text for text, code in codes.items() if code is None and not is_missing(text))
        codes.update({text: len(feature.levels) + n for n, text in enumerate(new)})
        matrix[:, index] = np.array([*(codes[text] for text in texts), None], float)[positions]
        if new:
            unseen[index] = new
        if feature.verbatim and None in codes.values() and not is_numeric(column.type):
            # To the checks these are missing values, but the model saw their words.
            usual = Inputs(features, matrix, unseen, unreadable).logged(index)
            words = np.isnan(matrix[:, index]) & (positions >= 0)
            originals[index] = np.where(words, np.array(texts, object)[positions], usual)
    return Inputs(features, matrix, unseen, unreadable, originals)


def dense(matrix: Any, absent_is_missing: bool) -> np.ndarray:
    """A SciPy sparse matrix with its absent cells as a model reads them."""
    cells = matrix.tocoo()
    rows = np.full(matrix.shape, np.nan if absent_is_missing else 0.0)
    rows[cells.row, cells.col] = cells.data
    return rows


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
            kind = f"lists of {feature.width} numbers" if feature.width > 1 else "numbers"
            needs = (
                f"{'times' if feature.kind == 'time' else kind}; log the values as the model received them"
            )
        else:
            unseen = np.count_nonzero(column >= len(feature.levels))
            wrong = unseen >= 20 and not np.any(column < len(feature.levels))
            needs = f"categories such as {listed(feature.levels[:3])}; log their names"
        if wrong:
            found = listed(distinct(table[feature.name][:1000])[0][:3])
            raise InputError(f'{where}: column "{feature.name}" holds {found}, but the model needs {needs}.')
