"""One model of the noise in a per-window statistic, and a scan for a recent rise in it.

A window's value is a level, plus sampling noise that shrinks with its rows, plus noise between
windows that does not: days differ by more than their rows explain. The second kind is learnt from
the windows before the change. It has heavy tails and may be autocorrelated.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.jit import inlined, kernel

# Lengths of "recent" that are tried, in windows: a short one catches a break, a long one a creep.
LENGTHS = np.array([2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
MIN_BASELINE = 6
# The most that one window can say, in standard deviations. One storm is never a change.
WINDOW_CAP = 4.5
# Degrees of freedom of the Student's t for noise between windows.
TAIL = 4.0
# A baseline window counts as at most this many standard deviations from the level.
OUTLIER = 5.0
# Where windows resemble their neighbours, this part of that likeness never averages out: seasons.
WANDER = 0.25


@dataclass(frozen=True)
class Track:
    """Statistics side by side, oldest window first. NaN is a window that says nothing."""

    values: np.ndarray  # (windows, statistics)
    row_variance: np.ndarray  # (windows, statistics): a value's sampling variance times its rows
    rows: np.ndarray  # (windows,)


@dataclass(frozen=True)
class Rise:
    """(lengths, statistics): the last windows against those before them."""

    score: np.ndarray  # about standard normal when nothing changed, but 0 for a fall
    before: np.ndarray
    after: np.ndarray
    noise: np.ndarray  # standard deviation of one recent window

    @property
    def size(self) -> np.ndarray:
        return self.after - self.before


def scan(track: Track, lengths: np.ndarray, first_live: int = 0) -> Rise:
    """Windows before `first_live` are the reference's: they can be baseline, but never recent."""
    values, variance = (np.array(a.T, float, order="C") for a in (track.values, track.row_variance))
    return Rise(*_scan(values, variance, track.rows.astype(float), lengths, first_live))


@kernel
def without_season(values: np.ndarray, phase: np.ndarray, baseline_end: int) -> np.ndarray:
    """Take out what recurs by `phase` (such as the weekday), as far as it stands above the noise.

    The pattern is learnt from the windows before `baseline_end`: a fault can have a rhythm of its own.
    """
    out = values.copy()
    for statistic in range(values.shape[1]):
        known = np.flatnonzero(~np.isnan(values[:baseline_end, statistic]))
        x, phases = values[:, statistic][known], phase[known]
        if len(x) < 2 * MIN_BASELINE:
            continue
        x = x - x.mean()
        x = np.minimum(np.maximum(x, -4 * np.abs(x).mean()), 4 * np.abs(x).mean())
        x -= x.mean()
        counts = np.bincount(phases, minlength=phase.max() + 1)
        effect = np.bincount(phases, x, len(counts)) / np.maximum(counts, 1)
        kinds = np.count_nonzero(counts)
        between = (counts * effect**2).sum()
        if kinds < 2 or len(x) < 2 * kinds or between == 0:
            continue
        chance = ((x**2).sum() - between) * (kinds - 1) / (len(x) - kinds)
        # James-Stein shrinkage, strengthened so that a pattern that is not there is left alone.
        kept = max(1 - 2.5 * chance / between, 0.0)
        for t in range(len(phase)):
            out[t, statistic] -= kept * effect[phase[t]] * (counts[phase[t]] > 1)
    return out


def known_mean(values: np.ndarray) -> np.ndarray:
    """Down the first axis, ignoring NaN; zero where nothing is known."""
    return np.nansum(values, axis=0) / np.maximum(np.count_nonzero(~np.isnan(values), axis=0), 1)


@inlined
def _normal_score(deviation: float, sampling: float, between: float) -> float:
    """A deviation as a standard normal score; the larger the heavy-tailed part, the less it says."""
    total = sampling + between
    freedom = min(TAIL / max(between / total, 1e-3) ** 2, 30.0)
    score = np.sqrt((freedom + 0.5) * np.log1p(deviation**2 / (total * freedom)))
    return float(np.sign(deviation) * min(score, WINDOW_CAP))


@kernel
def _scan(
    values: np.ndarray, variances: np.ndarray, rows: np.ndarray, lengths: np.ndarray, live: int
) -> np.ndarray:
    out = np.zeros((4, len(lengths), len(values)))
    for statistic in range(len(values)):
        known = np.flatnonzero(~np.isnan(values[statistic]))
        x, by_row, n = values[statistic][known], variances[statistic][known], rows[known]
        z = np.empty(len(x))
        first_live = np.searchsorted(known, live)
        for index, length in enumerate(lengths):
            split = np.searchsorted(known, len(rows) - length)
            recent = len(x) - split
            if split < max(MIN_BASELINE, first_live) or recent == 0:
                continue
            if x[split:].mean() <= x[:split].mean():  # No rise, which spares most of the work.
                out[1:3, index, statistic] = x[:split].mean()
                continue
            level, pooled, between = _fit(x[:split], by_row[:split], n[:split])
            after = weight = 0.0
            for t in range(len(x)):
                # A window's own variance counts when it is larger: one wild row then says little.
                z[t] = _normal_score(x[t] - level, max(pooled, by_row[t]) / n[t], between)
                if t >= split:
                    after += x[t] / (pooled / n[t] + between)
                    weight += 1 / (pooled / n[t] + between)
            centre = z[:split].mean()
            spread = rho = 0.0
            for t in range(split):
                spread += (z[t] - centre) ** 2
                rho += (z[t] - centre) * (z[t - 1] - centre) if t else 0.0
            rho = min(max(rho / max(spread, 1e-9) - 0.5 / np.sqrt(split), 0.0), 0.9)
            variance = max(spread / (split - 1), 1.0)
            wander = WANDER * rho * between / (between + pooled / n.mean())
            error = _of_mean(recent, rho) + _of_mean(split, rho) + wander
            ratio = (z[split:].mean() - centre) / np.sqrt(variance * error)
            if first_live and split - first_live >= 3:
                # The reference may be easier than live data, as training rows are.
                error = _of_mean(recent, rho) + _of_mean(split - first_live, rho) + wander
                live_only = z[split:].mean() - z[first_live:split].mean()
                ratio = min(ratio, live_only / np.sqrt(variance * error) + 1)
            # The noise itself is estimated, from few windows at first.
            freedom = 2.0 * split
            score = np.sign(ratio) * np.sqrt(freedom * np.log1p(ratio**2 / freedom))
            out[:, index, statistic] = score, level, after / weight, np.sqrt(recent / weight)
    return out


@inlined
def _of_mean(count: int, rho: float) -> float:
    """The variance of a mean of `count` unit scores of an AR(1) process with autocorrelation `rho`."""
    ends = 2 * rho * (1 - rho**count) / (count * (1 - rho) ** 2)
    return ((1 + rho) / (1 - rho) - ends) / count


@kernel
def _fit(x: np.ndarray, by_row: np.ndarray, rows: np.ndarray) -> tuple[float, float, float]:
    """The level, the variance of a row and the variance between windows, with outliers pulled in."""
    pooled = max((by_row * rows).sum() / rows.sum(), 1e-30)
    level = (x * rows).sum() / rows.sum()
    between = ((x - level) ** 2 * rows).sum() / rows.sum()
    for _ in range(4):
        moved = excess = weights = squares = 0.0
        for t in range(len(x)):
            weight = 1 / (pooled / rows[t] + between)
            limit = OUTLIER / np.sqrt(weight)
            deviation = min(max(x[t] - level, -limit), limit)
            moved, weights = moved + weight * deviation, weights + weight
            excess += weight**2 * (deviation**2 * len(x) / (len(x) - 1) - pooled / rows[t])
            squares += weight**2
        level = level + moved / weights
        between = max(excess / squares, 0.0)
    return level, pooled, between
