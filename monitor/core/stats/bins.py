"""Bins fixed on the reference, so that every window's distribution is counted the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.core.data.inputs import Inputs
from monitor.core.data.summaries import Texts, Vectors
from monitor.core.stats.distances import sketch, slack, sorted_columns

VALUE_BINS = 22
# NOVEL holds what the reference never held: a new category, or a number outside its range.
NOVEL, MISSING = VALUE_BINS, VALUE_BINS + 1
SLOTS = VALUE_BINS + 2
QUANTILE_BINS = 16


@dataclass(frozen=True)
class Traits:
    """Of one column in the reference: a text's length and vocabulary, or a vector's norm and direction."""

    column: int
    sketches: np.ndarray  # by trait; see `core.stats.distances`

    def of(self, inputs: Inputs) -> np.ndarray:
        return _traits(inputs, self.column)

    def novel(self, inputs: Inputs) -> np.ndarray:
        """Flags for rows with a trait beyond those of all but the reference's extremes."""
        traits, quantiles = self.of(inputs), self.sketches[:, 0]
        return np.any((traits < quantiles[:, 0]) | (traits > quantiles[:, -1]), axis=1)


def _traits(inputs: Inputs, column: int) -> np.ndarray:
    """(rows, traits), NaN for missing values."""
    summary = inputs.features[column].summary
    assert isinstance(summary, Texts | Vectors)
    traits = np.transpose(summary.traits(inputs.originals[column]))
    return np.where(np.isnan(inputs.matrix[:, column, None]), np.nan, traits)


@dataclass(frozen=True)
class Bins:
    """By input column, padded with infinity.

    A *listed* column has a bin for each of its `marks`: the commonest category codes (the rest share
    the last bin), or all of its few numbers. Otherwise `marks` are the bins' upper edges.
    """

    marks: np.ndarray  # (columns, VALUE_BINS)
    listed: np.ndarray
    low: np.ndarray
    high: np.ndarray
    traits: Sequence[Traits] = ()

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Just under and just over each column's marks, then its `low` and `high`."""
        marks = np.c_[self.marks, self.low, self.high]
        return marks - slack(marks), marks + slack(marks)

    def assign(self, inputs: Inputs) -> np.ndarray:
        """uint8 (rows, columns): the slot of each cell."""
        slots = np.empty(inputs.matrix.shape, np.uint8, order="F")
        for index, (feature, under, over) in enumerate(zip(inputs.features, *self._bounds, strict=True)):
            column = inputs.matrix[:, index]
            edges, low, high = over[:VALUE_BINS], under[-2], over[-1]
            slot = np.zeros(len(column), np.uint8)
            for edge in edges[np.isfinite(edges)]:  # Quicker than a binary search at this size.
                slot += column > edge
            novel = (column < low) | (column > high)
            if self.listed[index]:
                unlisted = column < under[slot]
                slot[unlisted] = NOVEL if feature.levels is None else VALUE_BINS - 1
            slot[novel] = NOVEL
            slot[np.isnan(column)] = MISSING
            slots[:, index] = slot
        for traits in self.traits:
            slots[traits.novel(inputs), traits.column] = NOVEL
        return slots

    def names(self, index: int, levels: tuple[object, ...] | None) -> list[str]:
        """A short name for each slot of one column; empty for slots that are not in use."""
        marks = self.marks[index][np.isfinite(self.marks[index])]
        if levels is not None:
            names = [str(levels[int(code)]) for code in marks]
            names += [""] * (VALUE_BINS - 1 - len(names)) + ["(other)"]
            return [*names, "(unseen)", "(missing)"]
        names = [f"{mark:.4g}" if self.listed[index] else f"≤ {mark:.4g}" for mark in marks]
        return [*names, *[""] * (VALUE_BINS - len(names)), "(new values)", "(missing)"]


def fit_bins(reference: Inputs) -> Bins:
    width = len(reference.features)
    marks = np.full((width, VALUE_BINS), np.inf)
    listed = np.ones(width, np.bool_)
    low, high = np.full(width, -np.inf), np.full(width, np.inf)
    for index, feature in enumerate(reference.features):
        column = reference.matrix[:, index]
        column = column[np.isfinite(column)]
        if feature.levels is not None:
            low[index], high[index] = 0, len(feature.levels) - 1
            column = column[column <= high[index]]
        values, counts = np.unique(column, return_counts=True)
        if feature.levels is not None:
            chosen = np.sort(values[np.argsort(-counts, kind="stable")[: VALUE_BINS - 1]])
        elif len(values) < VALUE_BINS:
            chosen = values
        else:
            quantiles = np.linspace(0, 1, QUANTILE_BINS + 1)[1:]
            chosen = np.unique(np.quantile(column, quantiles, method="lower"))
            listed[index], low[index], high[index] = False, values[0], values[-1]
        marks[index, : len(chosen)] = chosen
    traits = [
        Traits(index, sketch(sorted_columns(_traits(reference, index))))
        for index, feature in enumerate(reference.features)
        if feature.kind in ("text", "vector")
    ]
    return Bins(marks, listed, low, high, traits)


def novel_fraction(reference: Inputs, rows: Inputs, column: int) -> float:
    """Of the rows, those whose value in one column is unlike any in `reference`."""
    return float(np.mean(fit_bins(reference.column(column)).assign(rows.column(column)) == NOVEL))


def count_slots(slots: np.ndarray) -> np.ndarray:
    """(columns, SLOTS) counts."""
    return np.array([np.bincount(column, minlength=SLOTS) for column in slots.T])
