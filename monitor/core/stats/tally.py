"""Sums over a window's rows. They add up across windows, which AUC, F1 and R2 do not."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

# The order is stored, so a new part goes last.
Part = Literal[
    "decided", "confusion", "scores", "calibration", "labels", "loss_squares", "flaws", "faulty_rows"
]
PART_BITS = 27
FLAWS = ("missing", "new or out of range", "text", "infinite")


@dataclass(frozen=True)
class Tally:
    """Sparse, since a small window fills few cells. A cell that is listed twice is their sum."""

    weight: float = 0  # of the scored rows
    label_weight: float = 0
    cells: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    sums: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def part(self, name: Part, *shape: int) -> np.ndarray:
        inside = self.cells >> PART_BITS == get_args(Part).index(name)
        places = self.cells[inside] & (1 << PART_BITS) - 1
        return np.bincount(places, self.sums[inside], int(np.prod(shape))).reshape(shape)

    def to_bytes(self) -> bytes:
        numbers = np.r_[self.weight, self.label_weight, self.sums]
        return numbers.astype("<f8").tobytes() + self.cells.astype("<i4").tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Tally":
        count = 2 + (len(data) - 16) // 12
        numbers = np.frombuffer(data, "<f8", count)
        return cls(numbers[0], numbers[1], np.frombuffer(data, "<i4", offset=8 * count), numbers[2:])


def add_up(tallies: Sequence[Tally]) -> Tally:
    every = [Tally(), *tallies]
    return Tally(
        sum(one.weight for one in every),
        sum(one.label_weight for one in every),
        np.concatenate([one.cells for one in every]),
        np.concatenate([one.sums for one in every]),
    )


def cell_of(tallies: Sequence[Tally], name: Part, place: int) -> np.ndarray:
    """One sum of each."""
    every, ends = add_up(tallies), np.cumsum([len(one.cells) for one in tallies])
    found = np.flatnonzero(every.cells == place + (get_args(Part).index(name) << PART_BITS))
    return np.bincount(np.searchsorted(ends, found, "right"), every.sums[found], len(tallies))


def sparse(parts: dict[Part, np.ndarray], weight: float = 0, label_weight: float = 0) -> Tally:
    places = {name: np.flatnonzero(values) for name, values in parts.items()}
    cells = [places[name] + (get_args(Part).index(name) << PART_BITS) for name in parts]
    sums = [np.ravel(values)[places[name]] for name, values in parts.items()]
    return Tally(
        weight, label_weight, np.concatenate(cells).astype(np.int32), np.concatenate(sums, dtype=float)
    )
