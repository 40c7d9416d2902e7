"""Distributions that have moved away from the reference. It needs no labels, and pages nobody."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Literal

import numpy as np
from pydantic import Field

from monitor.contracts import Check
from monitor.core.attribution.explained import UNEXPLAINED
from monitor.core.history import History, gather, run_start
from monitor.core.incidents import Culprit, Finding
from monitor.core.stats.distances import in_std_units
from monitor.core.stats.series import Series
from monitor.core.stats.window import Window

# Each is about what a normal distribution gives when it moves by a third of a standard deviation.
LIMITS = {"psi": 0.1, "jensen_shannon": 0.135, "chi_square": 0.155, "ks": 0.13, "wasserstein": 0.33}
# In a window of this many rows, chance alone can just reach the default limit.
NOISE_ROWS = 500
# An incident ends after this many windows within the limit, so that it does not flap.
CLEAR_WINDOWS = 5
PREDICTION = "the prediction"


class Drift(Check, frozen=True):
    """One incident for all that moved, ranked by how far it moves the model's output."""

    runs_on = "rows"

    distance: Literal["psi", "jensen_shannon", "chi_square", "ks", "wasserstein"] = "psi"
    limit: float | None = Field(None, gt=0, description="Default: a shift of 1/3 standard deviation.")
    windows: int = Field(2, ge=1, description="Windows in a row that must be past the limit.")

    def evaluate(self, history: History) -> list[Finding]:
        series, incident = history.model, history.open.get("drift")
        windows = [window for window in history.usable() if window.stats.shap.rows]
        if len(windows) < self.windows:
            return []
        inputs = [feature.name for feature in series.features]
        names = [*inputs, *series.names, *[PREDICTION] * len(series.profile.predictions)]
        distances = self._distances(windows, series)
        past = (distances > self._threshold(windows, series)) & ~_follows_calendar(history)
        # A surrogate misses less of the reference, which it was fitted to, than of any later rows.
        past &= np.array(names) != UNEXPLAINED
        moved = past[-self.windows :].all(axis=0)
        if not moved.any():
            still = incident and past[-CLEAR_WINDOWS:, np.isin(names, incident.evidence["moved"])].any()
            return [incident.as_finding()] if incident and still else []
        # Wasserstein distance of SHAP values is in the output's own units.
        shift = np.nan_to_num(
            gather(windows[-self.windows :], lambda w: w.stats.shap.drift.wasserstein).mean(axis=0)
        )
        weight = dict(zip(series.names, shift, strict=True))
        weight |= {f.name: shift[at] for f, at in zip(series.features, series.feature_of_column, strict=True)}
        # SHAP values also move with the columns that they interact with, so inputs are named first.
        named, words = moved.copy(), 'the effect of "{}"'
        if moved[: len(inputs)].any():
            named[len(inputs) : len(inputs) + len(series.names)], words = False, '"{}"'
        sizes = {names[at]: float(distances[-1, at]) for at in np.flatnonzero(named)}
        ranked = sorted(sizes, key=lambda name: -weight.get(name, -1))
        onset = incident.onset if incident else run_start(windows, past[:, moved].any(axis=1))
        shown = [
            f"{name if name == PREDICTION else words.format(name)} ({sizes[name]:.2g})" for name in ranked[:3]
        ]
        more = f" and {len(ranked) - 3} more" if ranked[3:] else ""
        summary = (
            f"Moved away from the reference since {history.windowing.show(onset)}, by "
            f"{self.distance}: {', '.join(shown)}{more}. This alone is no sign of harm."
        )
        culprits = [Culprit(name) for name in ranked[:20] if name != PREDICTION]
        evidence = {"moved": ranked[:100], self.distance: {name: sizes[name] for name in ranked[:20]}}
        return [Finding("drift", "info", summary, onset, culprits, evidence=evidence, symptom=True)]

    def _distances(self, windows: Sequence[Window], series: Series) -> np.ndarray:
        """(windows, inputs + SHAP values + predictions)."""
        parts = []
        for part in ("inputs", "shap", "predictions"):
            values = np.array([attrgetter(f"stats.{part}.drift.{self.distance}")(w) for w in windows])
            sketch = getattr(series.profile, part)
            parts.append(in_std_units(values, sketch) if self.distance == "wasserstein" else values)
        return np.concatenate(parts, axis=1)

    def _threshold(self, windows: Sequence[Window], series: Series) -> np.ndarray:
        """The limit, on top of what chance gives a window of that size and what the reference showed."""
        power = 1 if self.distance == "psi" else 2  # On this scale, independent parts add up.

        def noise(sampled: Sequence[Window]) -> np.ndarray:
            rows = gather(sampled, lambda window: [min(window.rows, series.card.reference_rows)])
            return NOISE_ROWS / rows * LIMITS[self.distance] ** power

        threshold = (self.limit or LIMITS[self.distance]) ** power + noise(windows)
        if reference := [window for window in series.reference if window.stats.shap.rows]:
            beyond = np.nan_to_num(self._distances(reference, series)) ** power - noise(reference)
            threshold = threshold + 1.5 * np.maximum(beyond.max(axis=0), 0)
        return threshold ** (1 / power)


def _follows_calendar(history: History) -> np.ndarray:
    """Flags, laid out as the distances are. A weekday differs from the reference in every window."""
    series, counts = history.model, history.model.profile.counts
    columns = history.calendar & (counts.max(axis=1) < 0.99 * counts.sum(axis=1))
    features = np.isin(np.arange(len(series.names)), series.feature_of_column[columns])
    return np.r_[columns, features, np.zeros(len(series.profile.predictions), bool)]
