"""The rows of some dates, or of the reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from monitor.core.errors import NotApplicable
from monitor.core.stats.figures import Figures
from monitor.core.stats.rows import Rows
from monitor.core.stats.tally import FLAWS, add_up
from monitor.core.stats.window import MIN_ROWS, Window

BASE = "(mix of labels)"
TITLES = {
    "now": "period",
    "before": "time before the onset",
    "after": "time since the onset",
    "last labelled": "last period with labels",
}


@dataclass(frozen=True)
class Served:
    """One series' windows, without their `stats`."""

    id: int
    version: str
    names: Sequence[str]  # of their contributions
    windows: Sequence[Window]
    load_columns: Callable[[], Sequence[str]]


@dataclass(frozen=True)
class Period:
    name: str
    dates: str
    parts: Sequence[Served]
    classes: int
    load_rows: Callable[[], Rows | None]
    load_windows: Callable[[], Sequence[Window]]
    load_segments: Callable[[str], dict[str, list[Window]]]
    span: tuple[datetime, datetime] | None = None  # The reference has none.

    @property
    def title(self) -> str:
        """For sentences; `name` is for legends."""
        return TITLES.get(self.name, self.name)

    @property
    def heading(self) -> str:
        return self.dates or self.name

    @cached_property
    def totals(self) -> Sequence[Window]:
        """All of its windows, of every version, without their `stats`."""
        return sorted((window for part in self.parts for window in part.windows), key=lambda w: w.start)

    @cached_property
    def figures(self) -> Figures:
        return Figures(self.totals, self.classes)

    def by_version(self) -> dict[str, Figures]:
        found: dict[str, list[Window]] = {}
        for part in self.parts:
            found.setdefault(part.version, []).extend(part.windows)
        return {version: Figures(windows, self.classes) for version, windows in found.items()}

    def by_segment(self, column: str) -> dict[str, Figures]:
        """The largest first."""
        found = {
            value: Figures(windows, self.classes) for value, windows in self.load_segments(column).items()
        }
        return dict(sorted(found.items(), key=lambda pair: -pair[1].rows))

    @cached_property
    def contributions(self) -> dict[str, float]:
        """Each feature's mean and, as `BASE`, the base loss. They add up to the loss, if any is known."""
        sums: dict[str, float] = {}
        total = 0.0
        for part in self.parts:
            known = [window for window in part.windows if window.contributions is not None]
            by_name, base = np.zeros(len(part.names)), 0.0
            for window in known:
                weight = window.tally.label_weight
                by_name += weight * np.asarray(window.contributions)
                base, total = base + weight * (window.base_loss or 0), total + weight
            for name, value in zip([*part.names, BASE], [*by_name.tolist(), base], strict=True):
                sums[name] = sums.get(name, 0) + value
        return {name: value / total for name, value in sums.items()} if total else {}

    @cached_property
    def flaws(self) -> dict[str, np.ndarray]:
        """By input column: the fraction of rows with each of `FLAWS`, among the versions that take it."""
        counts: dict[str, np.ndarray] = {}
        for part in self.parts:
            columns, rows = part.load_columns(), sum(window.rows for window in part.windows)
            found = add_up([window.tally for window in part.windows]).part("flaws", len(columns), len(FLAWS))
            for column, of_column in zip(columns, np.c_[found, np.full(len(found), rows)], strict=True):
                counts[column] = counts.get(column, 0) + of_column
        return {column: found[:-1] / max(found[-1], 1) for column, found in counts.items()}

    @cached_property
    def sample(self) -> Rows | None:
        return self.load_rows()

    @property
    def rows(self) -> Rows:
        """A seeded, bounded sample of one version's rows, in which every row has SHAP values."""
        if self.sample is None or len(self.sample) < MIN_ROWS:
            raise NotApplicable(f"This needs more rows than the {self.title} has.")
        return self.sample

    @cached_property
    def labelled(self) -> Rows:
        if np.count_nonzero(self.rows.has_label) < MIN_ROWS:
            raise NotApplicable(f"This needs more labels than the {self.title} has. Try earlier dates.")
        return self.rows[self.rows.has_label]

    @cached_property
    def windows(self) -> Sequence[Window]:
        """That version's, with their `stats`; of a long period, only the newest."""
        return self.load_windows()
