"""A history as arrays, coarse enough to draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from monitor.core.window import Window
from monitor.core.windowing import Windowing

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
    shares: np.ndarray  # (points, names)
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

    def share(self, name: str) -> np.ndarray:
        return self.shares[:, list(self.names).index(name)]


def make_trace(parts: Sequence[tuple[Sequence[str], Sequence[Window]]], windowing: Windowing) -> Trace:
    """From each series' feature names and windows. There must be at least one window."""
    windows = [window for _, own in parts for window in own]
    first, last = min(w.start for w in windows), max(w.start for w in windows)
    per_point = -(-(round((last - first) / windowing.size) + 1) // MAX_POINTS)
    point = np.array([round((w.start - first) / windowing.size) // per_point for w in windows])
    count, step = int(point.max()) + 1, per_point * windowing.size
    rows = np.array([window.rows for window in windows], float)
    labelled = np.array([window.labelled for window in windows], float)

    def mean(values: Sequence[float | None], weight: np.ndarray) -> np.ndarray:
        numbers = np.array(values, float)
        weight = np.where(np.isnan(numbers), 0, weight)
        with np.errstate(invalid="ignore"):
            return np.bincount(point, np.nan_to_num(numbers) * weight, count) / np.bincount(
                point, weight, count
            )

    position = {name: None for names, _ in parts for name in names}
    position_of = {name: at for at, name in enumerate(position)}
    shares, weights, at = np.zeros((count, len(position))), np.zeros(count), 0
    for names, own in parts:
        totals = np.zeros((count, len(names)))
        for window, place in zip(own, point[at : (at := at + len(own))], strict=True):
            if window.contributions is not None:
                totals[place] += window.labelled * window.contributions
                weights[place] += window.labelled
        shares[:, [position_of[name] for name in names]] += totals
    keys = dict.fromkeys(k for _, own in parts if own for k in (*own[-1].metrics, *own[0].metrics))
    return Trace(
        windowing,
        list(position),
        [first + step * index for index in range(count + 1)],
        np.bincount(point, rows, count),
        np.bincount(point, labelled, count),
        mean([window.loss for window in windows], labelled),
        shares / np.where(weights > 0, weights, np.nan)[:, None],
        {
            name: mean(
                [w.metrics.get(name) for w in windows], rows if name.startswith("expected_") else labelled
            )
            for name in keys
        },
    )
