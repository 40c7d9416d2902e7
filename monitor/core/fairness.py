"""Gaps between groups, with intervals. Weighted counts are treated as counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from monitor.core.window import Window

MIN_GROUP_ROWS = 30


@dataclass(frozen=True)
class Gap:
    name: str
    value: float
    low: float
    high: float
    groups: tuple[str, str]  # the lowest and the highest


def pool(windows: Sequence[Window], column: str, stat: str) -> dict[str, np.ndarray]:
    """By group: one of the `stats`, added up over windows."""
    totals: dict[str, np.ndarray] = {}
    for window in windows:
        for value, group in window.groups.get(column, {}).items():
            if stat in group.stats:
                totals[value] = totals.get(value, 0) + group.stats[stat]
    return totals


def disparate_impact(decided: Mapping[str, np.ndarray], favourable: int) -> Gap | None:
    """The lowest group's rate of favourable decisions over the highest's (Katz's log interval)."""
    rates = _extremes({name: (own[favourable], own.sum()) for name, own in decided.items()})
    if rates is None or rates[1][0] == 0:
        return None
    (few, of_few), (many, of_many), groups, z = rates
    ratio = few / of_few / (many / of_many)
    smoothed = (few + 0.5) / of_few / ((many + 0.5) / of_many)
    error = z * np.sqrt(max(1 / (few + 0.5) - 1 / of_few + 1 / (many + 0.5) - 1 / of_many, 0))
    low = min(ratio, smoothed * np.exp(-error))
    high = max(ratio, smoothed * np.exp(error))
    return Gap("disparate impact ratio", float(ratio), float(low), float(high), groups)


def equalized_odds(confusion: Mapping[str, np.ndarray], favourable: int) -> Gap | None:
    """The larger of the gaps in true and in false positive rate (Agresti and Caffo's interval)."""
    gaps = []
    for deserving in (True, False):
        own = {
            name: matrix[(np.arange(len(matrix)) == favourable) == deserving].sum(axis=0)
            for name, matrix in confusion.items()
        }
        if rates := _extremes({name: (row[favourable], row.sum()) for name, row in own.items()}):
            (few, of_few), (many, of_many), groups, z = rates
            p, q = (few + 1) / (of_few + 2), (many + 1) / (of_many + 2)
            error = z * np.sqrt(p * (1 - p) / (of_few + 2) + q * (1 - q) / (of_many + 2))
            gap = float(many / of_many - few / of_few)
            gaps.append(Gap("equalized odds gap", gap, max(gap - error, 0), min(gap + error, 1), groups))
    return max(gaps, key=lambda gap: gap.value, default=None)


Count = tuple[float, float]


def _extremes(counts: Mapping[str, Count]) -> tuple[Count, Count, tuple[str, str], float] | None:
    """The groups with the lowest and highest rate, and a 95% quantile that allows for the search."""
    names = [name for name, (_, rows) in counts.items() if rows >= MIN_GROUP_ROWS]
    if len(names) < 2:
        return None
    names.sort(key=lambda name: counts[name][0] / counts[name][1])
    z = float(ndtri(1 - 0.05 / (len(names) * (len(names) - 1))))
    return counts[names[0]], counts[names[-1]], (names[0], names[-1]), z
