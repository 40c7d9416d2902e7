"""Statements about the explanation that must stay true."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from monitor.contracts import Check, Plugin
from monitor.core.errors import InputError, NoVerdict, nearest
from monitor.core.history import History, gather
from monitor.core.incidents import Culprit, Finding
from monitor.core.stats.bins import VALUE_BINS
from monitor.core.stats.series import Series
from monitor.core.stats.window import Window

MIN_BIN_ROWS = 20


class Rule(Plugin, frozen=True):
    feature: str
    direction: Literal["increasing", "decreasing"] | None = None
    max_share: float | None = Field(None, ge=0, le=1)
    min_share: float | None = Field(None, ge=0, le=1)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if (self.direction, self.max_share, self.min_share) == (None, None, None):
            raise ValueError("a rule needs direction, max_share or min_share")
        return self


class Constraints(Check, frozen=True):
    """Such as "risk rises with debt", or "this feature has under 5% of the attribution"."""

    runs_on = "rows"

    rules: list[Rule] = Field(min_length=1)
    windows: int = Field(3, ge=1, description="Windows pooled for one verdict.")
    tolerance: float = Field(0.15, ge=0, description="Allowed step the wrong way, of the full range.")

    def evaluate(self, history: History) -> list[Finding]:
        windows = [window for window in history.usable() if window.stats.shap.rows][-self.windows :]
        if not windows:
            raise NoVerdict("no rows have been explained")
        findings = []
        for rule in self.rules:
            for kind, judge in (("share", self._fraction), ("direction", self._direction)):
                if broken := judge(rule, windows, history.model):
                    key = f"{kind} of {rule.feature}"
                    onset = history.open[key].onset if key in history.open else windows[0].start
                    summary = f'"{rule.feature}" {broken}, since {history.windowing.show(onset)}.'
                    findings.append(Finding(key, "warning", summary, onset, [Culprit(rule.feature)]))
        return findings

    def _fraction(self, rule: Rule, windows: Sequence[Window], series: Series) -> str | None:
        if rule.max_share is None and rule.min_share is None:
            return None
        sizes = gather(windows, lambda window: window.rows) @ gather(windows, lambda w: w.stats.shap.size)
        fraction = sizes[_position(rule.feature, series.names)] / (sizes.sum() or 1)
        if rule.max_share is not None and fraction > rule.max_share:
            return f"has {fraction:.1%} of the attribution, above its limit of {rule.max_share:.1%}"
        if rule.min_share is not None and fraction < rule.min_share:
            return f"has {fraction:.1%} of the attribution, below its limit of {rule.min_share:.1%}"
        return None

    def _direction(self, rule: Rule, windows: Sequence[Window], series: Series) -> str | None:
        if rule.direction is None:
            return None
        column = _position(rule.feature, [feature.name for feature in series.features])
        if series.features[column].levels is not None or series.baseline.outputs > 1:
            raise InputError("A direction needs a numeric feature, and a model with one output.")
        counts = gather(windows, lambda window: window.stats.inputs.counts[column, :VALUE_BINS])
        means = gather(windows, lambda window: window.stats.shap.by_slot[column, :VALUE_BINS])
        counts = counts * ~np.isnan(means)
        bins = np.flatnonzero(counts.sum(axis=0) >= MIN_BIN_ROWS)
        curve = np.nansum(means * counts, axis=0)[bins] / counts.sum(axis=0)[bins]
        curve = curve if rule.direction == "increasing" else -curve
        dips = np.maximum.accumulate(curve) - curve
        if len(bins) < 2 or dips.max() <= self.tolerance * np.ptp(curve):
            return None
        where = series.profile.bins.names(column, None)[bins[dips.argmax()]]
        return f"should be {rule.direction}, but its effect goes the other way by {dips.max():.3g} at {where}"


def _position(name: str, names: Sequence[str]) -> int:
    if name not in names:
        raise InputError(f'constraints: no feature "{name}". {nearest(name, names)}')
    return list(names).index(name)
