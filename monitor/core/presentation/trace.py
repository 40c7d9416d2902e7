"""A history as arrays, coarse enough to draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from monitor.core.data.windowing import Windowing
from monitor.core.stats.window import MIN_ROWS, Window

MAX_POINTS = 370


@dataclass(frozen=True)
class Trace:
    """Evenly spaced points, each of one or more windows. NaN is a point with no data."""

    windowing: Windowing
    names: Sequence[str]
    starts: Sequence[datetime]  # one more than the points: the last is the end
    rows: np.ndarray
    labelled: np.ndarray
    loss: np.ndarray
    contributions: np.ndarray  # (points, names)
    metrics: dict[str, np.ndarray]

    def clock(self, time: datetime) -> int:
        """Milliseconds on the monitor's wall clock, so that charts read the same in any browser."""
        return int(time.astimezone(self.windowing.zone).replace(tzinfo=UTC).timestamp() * 1000)

    @property
    def edges(self) -> np.ndarray:
        return np.array([self.clock(start) for start in self.starts])

    @property
    def times(self) -> np.ndarray:
        return self.edges[:-1]

    def contribution(self, name: str) -> np.ndarray:
        return self.contributions[:, list(self.names).index(name)]


def make_trace(parts: Sequence[tuple[Sequence[str], Sequence[Window]]], windowing: Windowing) -> Trace:
    """From each series' feature names and windows. There must be at least one window."""
    windows = [window for _, stored in parts for window in stored]
    first = min(w.start for w in windows)
    last = max(w.start for w in windows)
    per_point = -(-(round((last - first) / windowing.size) + 1) // MAX_POINTS)
    point = np.array([round((w.start - first) / windowing.size) // per_point for w in windows])
    count, step = int(point.max()) + 1, per_point * windowing.size
    rows = np.array([window.rows for window in windows], float)
    labelled = np.array([window.labelled for window in windows], float)

    # A point with a handful of rows, such as a window that has just begun, would dwarf the others.
    row_totals = np.bincount(point, rows, count)
    label_totals = np.bincount(point, labelled, count)
    by_rows = rows * _large_enough(row_totals)[point]
    by_labels = labelled * _large_enough(label_totals)[point]

    def mean(values: Sequence[float | None], weight: np.ndarray) -> np.ndarray:
        numbers = np.array(values, float)
        weight = np.where(np.isnan(numbers), 0, weight)
        total = np.bincount(point, np.nan_to_num(numbers) * weight, count)
        return total / _or_nan(np.bincount(point, weight, count))

    names = list(dict.fromkeys(name for features, _ in parts for name in features))
    position = {name: at for at, name in enumerate(names)}
    places = [np.array([position[name] for name in features]) for features, _ in parts]
    columns = [place for place, (_, stored) in zip(places, parts, strict=True) for _ in stored]
    contributions, weights = np.zeros((count, len(names))), np.zeros(count)
    for window, at, column, weight in zip(windows, point, columns, by_labels, strict=True):
        if window.contributions is not None:
            contributions[at, column] += weight * window.contributions
            weights[at] += weight

    metrics = dict.fromkeys(name for _, ws in parts if ws for name in (*ws[-1].metrics, *ws[0].metrics))
    return Trace(
        windowing,
        names,
        starts=[first + step * index for index in range(count + 1)],
        rows=row_totals,
        labelled=label_totals,
        loss=mean([window.loss for window in windows], by_labels),
        contributions=contributions / _or_nan(weights)[:, None],
        metrics={
            name: mean([w.metrics.get(name) for w in windows], by_rows if "expected_" in name else by_labels)
            for name in metrics
        },
    )


def _large_enough(totals: np.ndarray) -> np.ndarray:
    """Flags for the points to draw. Where most are small, all are drawn."""
    return (totals >= MIN_ROWS) | (2 * np.count_nonzero(totals >= MIN_ROWS) < np.count_nonzero(totals))


def _or_nan(weights: np.ndarray) -> np.ndarray:
    return np.where(weights > 0, weights, np.nan)
