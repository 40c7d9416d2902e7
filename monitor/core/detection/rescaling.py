"""The search for a changed unit, sign or origin: logged = factor x true + offset."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from monitor.core.stats.witnesses import off_grid, snapped

Line = tuple[float, float]  # factor, offset
# In nats a row: what an offset or a change of sign must add, and what landing on sound values is worth.
OFFSET_PRICE, EXACT_CREDIT = 0.05, 1.0
# Parts of the values: many of them, and as many as land on sound ones by chance.
MANY, BY_CHANCE = 0.4, 0.1
LARGE_FACTOR = 2.5
LEVELS = np.linspace(0.02, 0.98, 25)


@dataclass(frozen=True)
class Rescaling:
    factor: float
    offset: float
    true: np.ndarray
    credit: float  # a factor on each row's density
    plain: bool  # no change of population looks like it


def best_rescaling(
    logged: np.ndarray, searched: slice, sound: np.ndarray, merit: Callable[[np.ndarray], float]
) -> Rescaling | None:
    """`merit` is the mean log density of true values for the `searched` rows."""
    some, sound = logged[searched], sound[np.isfinite(sound)]
    known, grid = some[np.isfinite(some)], np.unique(sound)
    if len(np.unique(known)) < 2:
        return None

    def score(line: Line) -> float:
        return merit((some - line[1]) / line[0]) - OFFSET_PRICE * (bool(line[1]) + (line[0] < 0))

    starts = list(_matching_quantiles(known, sound))
    sides = ([line for line in starts if bool(line[1]) == shifted] for shifted in (False, True))
    scores = {
        line: score(line) for line in (_climb(max(side, key=score), score, sound) for side in sides if side)
    }
    for factor in _exact_factors(known, sound, grid):
        scores[factor, 0.0] = (
            merit(snapped(some / factor, grid)[0]) + EXACT_CREDIT - OFFSET_PRICE * (factor < 0)
        )
    if not scores:
        return None
    factor, offset = max(scores, key=scores.__getitem__)
    true, exact = snapped((logged - offset) / factor, grid)
    # The part of the values that the repair brings back to ones that sound rows hold, or takes off them.
    regained = exact.sum() / np.isfinite(logged).sum() - 1 + np.nan_to_num(off_grid(logged, grid), nan=1)
    outside = np.mean((known < grid[0]) | (known > grid[-1]))
    is_large = not offset and not 1 / LARGE_FACTOR < abs(factor) < LARGE_FACTOR
    plain = regained > MANY or outside > 2 * MANY or (is_large and regained > -MANY)
    credit = np.exp(EXACT_CREDIT * max(regained - BY_CHANCE, 0))
    return Rescaling(float(f"{factor:.4g}"), float(f"{offset:.4g}"), true, credit, bool(plain))


def _exact_factors(logged: np.ndarray, sound: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Those that turn most logged values into ones that sound rows hold, found among the commonest."""

    def commonest(values: np.ndarray, count: int) -> np.ndarray:
        distinct, counts = np.unique(values[values != 0], return_counts=True)
        return distinct[np.argsort(-counts, kind="stable")[:count]]

    ratios = np.outer(commonest(logged, 2), 1 / commonest(sound, 150)).ravel()
    ratios, tried = np.unique(np.r_[ratios, -ratios]), logged[logged != 0][:: len(logged) // 60 + 1]
    if not len(tried):
        return ratios[:0]
    hits = snapped(tried / ratios[:, None], grid)[1].mean(axis=1)
    return ratios[np.argsort(-hits, kind="stable")[: min(np.count_nonzero(hits > 0.6), 12)]]


def _matching_quantiles(logged: np.ndarray, sound: np.ndarray) -> Iterator[Line]:
    before = np.quantile(sound, LEVELS)
    for after in (np.quantile(logged, LEVELS), np.quantile(logged, LEVELS[::-1])):
        if np.ptp(before) and np.ptp(after):
            factor, offset = np.polyfit(before, after, 1)
            yield factor, offset
            yield 1.0, np.mean(after - before)
            yield before @ after / (before @ before) or 1.0, 0.0


def _climb(line: Line, score: Callable[[Line], float], sound: np.ndarray) -> Line:
    """A pattern search. A line with an offset is also moved, and turned about the middle of the values."""
    best, middle, spread = score(line), sound.mean(), sound.std()
    for step in (0.3, 0.15, 0.08, 0.04, 0.02):
        factor, offset = line
        moves = []
        for signed in (step, -step):
            turned = factor * np.exp(signed)
            moves.append((turned, offset and offset + (factor - turned) * middle))
            moves += [(factor, offset + signed * factor * spread)] if offset else []
        best, line = max((best, line), *((score(move), move) for move in moves))
    return line
