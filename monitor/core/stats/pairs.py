"""How often a column's value is at odds with the rest of its row.

A bad join or two swapped categories can leave every histogram as it was, but they make combinations
that the reference seldom held. A change of population does not: it only reweights real rows.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.jit import kernel
from monitor.core.stats.bins import MISSING, SLOTS

PARTNERS = 4
SEARCH_ROWS = 20_000
SEARCH_CELLS = 500_000_000


@dataclass(frozen=True)
class Pairs:
    partners: np.ndarray  # (columns, PARTNERS): the columns that say most about each
    # (columns, PARTNERS, SLOTS, SLOTS): 1 for a combination that never occurs though its parts do,
    # down to 0 for one that is as common as chance would make it.
    oddness: np.ndarray

    def closest(self, column: int) -> int | None:
        """The column that says most about this one, if any does."""
        partners = self.partners[column][self.oddness[column].any(axis=(1, 2))]
        return int(partners[0]) if len(partners) else None

    def measure(self, slots: np.ndarray) -> np.ndarray:
        """(3, columns, PARTNERS): mean oddness, its mean square, and its mean under a shuffle."""
        return _measure(np.ascontiguousarray(slots.T), self.partners, self.oddness)


def fit_pairs(slots: np.ndarray) -> Pairs:
    columns = np.ascontiguousarray(slots.T)
    width = len(columns)
    rows = min(SEARCH_ROWS, 2 * SEARCH_CELLS // width**2)
    strength = _dependence(np.ascontiguousarray(columns[:, :: -(-len(slots) // rows)]))
    ranked = np.argsort(-strength, axis=1, kind="stable")[:, np.arange(PARTNERS) % width]
    oddness = np.zeros((width, PARTNERS, SLOTS, SLOTS), np.float32)
    for (index, rank), partner in np.ndenumerate(ranked):
        if rank < width and strength[index, partner] > 0:
            table = np.zeros((SLOTS, SLOTS))
            _cross(columns[index], columns[partner], table)
            chance = np.outer(table.sum(axis=1), table.sum(axis=0)) / max(table.sum(), 1)
            # A shortfall counts only as far as sampling noise cannot explain it.
            shortfall = chance - table - 2 * np.sqrt(chance)
            oddness[index, rank] = np.maximum(shortfall, 0) / np.maximum(chance, 1)
    return Pairs(np.ascontiguousarray(ranked), oddness)


@kernel
def _cross(first: np.ndarray, second: np.ndarray, table: np.ndarray) -> None:
    """Joint counts, without missing cells: those are counted on their own."""
    table[:] = 0
    for i in range(len(first)):
        table[first[i], second[i]] += 1
    table[MISSING, :] = 0
    table[:, MISSING] = 0


@kernel
def _dependence(columns: np.ndarray) -> np.ndarray:
    """(columns, columns): chi-square per row, less what independent columns could reach."""
    strength, table = np.zeros((len(columns), len(columns))), np.zeros((SLOTS, SLOTS))
    for first in range(len(columns)):
        for second in range(first):
            _cross(columns[first], columns[second], table)
            down, across, total = table.sum(axis=1), table.sum(axis=0), table.sum()
            chi_square, cells = 0.0, 0
            for a in np.flatnonzero(down):
                for b in range(SLOTS):
                    chance = down[a] * across[b] / total
                    if chance >= 2:
                        chi_square += min((table[a, b] - chance) ** 2 / chance, 4 * chance + 20)
                        cells += 1
            excess = (chi_square - cells - 6 * np.sqrt(2 * cells) - 20) / columns.shape[1]
            strength[first, second] = strength[second, first] = max(excess, 0)
    return strength


@kernel
def _measure(columns: np.ndarray, partners: np.ndarray, oddness: np.ndarray) -> np.ndarray:
    out, table = np.zeros((3, len(columns), PARTNERS)), np.zeros((SLOTS, SLOTS))
    for index in range(len(columns)):
        for rank in range(PARTNERS):
            odd = oddness[index, rank]
            if odd.max() == 0:
                continue
            _cross(columns[index], columns[partners[index, rank]], table)
            down = table.sum(axis=1)
            across = table.sum(axis=0)
            total = max(table.sum(), 1)
            for a in range(SLOTS):
                for b in range(SLOTS):
                    out[0, index, rank] += odd[a, b] * table[a, b] / total
                    out[1, index, rank] += odd[a, b] ** 2 * table[a, b] / total
                    out[2, index, rank] += odd[a, b] * down[a] * across[b] / total**2
    return out
