"""Signs of a broken pipeline. They need no labels, so they come first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from monitor.contracts import Check, RunsOn
from monitor.core.bins import MISSING, NOVEL
from monitor.core.history import History, big_enough, gather, run_start
from monitor.core.incidents import Culprit, Finding
from monitor.core.series import Series
from monitor.core.window import Window

# The last windows are held against the worst of the earlier ones, less this share of outliers.
OUTLIERS = 0.02
WORDS = {
    "missing": "is missing in {share} of rows",
    "type": "holds text instead of numbers in {share} of rows",
    "infinite": "is infinite in {share} of rows",
    "unseen": "holds categories that the model never saw{examples} in {share} of rows",
    "range": "is outside the reference's range in {share} of rows",
    "stuck": "holds one and the same value in {share} of rows",
    "duplicates": "Ids arrived more than once, for {share} of rows",
    "unscored": "The model could not score {share} of rows",
}


@dataclass(frozen=True)
class Measure:
    """A share of rows by (window, column), and the least that is worth a word."""

    kind: str
    shares: np.ndarray
    least: float


class DataQuality(Check, frozen=True):
    """Nulls, text or infinity in numbers, unseen categories, range, stuck values, duplicates, volume."""

    runs_on: ClassVar[RunsOn] = "rows"

    min_share: float = Field(0.1, gt=0, le=1, description="Least rise in the share of bad rows.")
    volume_factor: float = Field(3, gt=1, description="How far rows may stray from their usual range.")

    def evaluate(self, history: History) -> list[Finding]:
        findings = self._volume(history)
        if not big_enough(history.windows[-1], labels=False):
            return findings + [i.as_finding() for key, i in history.open.items() if key != "volume"]
        series = history.model
        windows = [*series.reference, *history.usable()]
        for measure in self._measures(windows, series):
            finding = self._judge(measure, windows, history)
            findings += [finding] if finding else []
        return findings

    def _measures(self, windows: Sequence[Window], series: Series) -> list[Measure]:
        rows = gather(windows, lambda window: [window.rows])
        counts = gather(windows, lambda window: window.stats["counts"][:, [MISSING, NOVEL]])
        text, infinite = gather(windows, "unreadable"), gather(windows, "infinite")
        category = np.array([feature.levels is not None for feature in series.features])
        same = np.nan_to_num(gather(windows, lambda window: window.stats["commonest"][0]))
        # A value that most rows share anyway, or that holds for whole windows, is not stuck.
        varies = (series.profile.counts.max(axis=1) < 0.8 * series.profile.counts.sum(axis=1)) & (
            np.quantile(same[[window.is_dated for window in windows]], 0.25, axis=0) < 0.6
        )
        return [
            Measure("missing", (counts[..., 0] - text) / rows, self.min_share),
            Measure("type", text / rows, 0),
            Measure("infinite", infinite / rows, 0),
            Measure("unseen", counts[..., 1] * category / rows, self.min_share / 10),
            Measure("range", (counts[..., 1] - infinite) * ~category / rows, 2 * self.min_share),
            Measure("stuck", (same >= 0.99) * same * varies, 0.5),
            Measure("duplicates", gather(windows, lambda w: [w.stats.get("duplicates", 0)]) / rows, 0.01),
            Measure("unscored", gather(windows, lambda w: [w.stats["unscored"]]) / rows, 0.01),
        ]

    def _judge(self, measure: Measure, windows: Sequence[Window], history: History) -> Finding | None:
        incident, shares = history.open.get(measure.kind), measure.shares
        if not incident and not shares[-1].any():
            return None
        known = incident.evidence["usual"] if incident else {}
        live = len(history.model.reference)
        earlier = shares[: max(len(shares) - 3, live)]
        if len(earlier):
            usual = np.quantile(earlier, 1 - OUTLIERS, axis=0, method="higher")
        elif measure.least == 0 or shares.shape[1] != len(history.model.features):
            usual = np.zeros(shares.shape[1])
        else:
            return None
        names = [feature.name for feature in history.model.features]
        names = names if measure.kind not in ("duplicates", "unscored") else [""]
        usual = np.array([known.get(name, level) for name, level in zip(names, usual, strict=True)])
        rows = gather(windows, lambda window: [window.rows])
        chance = 4 * np.sqrt(usual * np.abs(1 - usual) / rows) + 4 * (measure.least > 0) / rows
        bad = shares > np.minimum(2 * usual, (1 + usual) / 2) + np.maximum(measure.least, chance)
        bad[:live] = False
        # A column that has had such windows before, or follows the calendar, must persist longer.
        lumpy = (
            earlier.std(axis=0) > 2 * np.sqrt((earlier.mean(axis=0) + 1e-9) / rows.mean())
            if len(earlier)
            else False
        )
        patient = lumpy | (measure.kind in ("range", "stuck"))
        fresh = np.where(patient, bad[-3:].sum(axis=0) == 3, bad[-1])
        ongoing = np.array([name in known for name in names]) & bad[-2:].any(axis=0)
        columns = sorted(np.flatnonzero(fresh | ongoing), key=lambda column: -shares[-1, column])
        if not columns:
            return None
        first = columns[0]
        if incident and not bad[-1, first]:
            return incident.as_finding()
        onset = incident.onset if incident else run_start(windows, bad[:, first])
        unseen = windows[-1].stats["unseen"].get(names[first], [])
        examples = " (" + ", ".join(f'"{value[:40]}"' for value in unseen[:3]) + ")"
        words = WORDS[measure.kind].format(share=_percent(shares[-1, first]), examples=examples)
        summary = f'"{names[first]}" {words}' if names[first] else words
        summary += f" since {history.windowing.show(onset)}; usually at most {_percent(usual[first])}."
        if columns[1:]:
            others = ", ".join(f'"{names[column]}"' for column in columns[1:6])
            summary += f" So too: {others}{' and more' if columns[6:] else ''}."
        evidence = {
            "usual": {names[column]: usual[column] for column in columns},
            "shares": {names[column]: shares[-1, column] for column in columns},
        }
        culprits = [Culprit(names[column]) for column in columns[:20] if names[column]]
        return Finding(measure.kind, "warning", summary, onset, culprits, evidence=evidence)

    def _volume(self, history: History) -> list[Finding]:
        """Against windows at the same time of the week, where there are enough of them."""
        *earlier, last = history.windows
        incident, phase = history.open.get("volume"), history.windowing.phase
        # A series' first window is seldom whole.
        earlier = [w for w in earlier[1:] if not incident or w.start < incident.onset]
        alike = [window for window in earlier if phase(window.start) == phase(last.start)]
        if len(earlier) >= 7 and alike and not history.shares_traffic:
            usual = gather(alike if len(alike) >= 3 else earlier, lambda window: window.rows)
            low, high = np.quantile(usual, [0.1, 0.9]) if len(alike) >= 3 else (usual.min(), usual.max())
        elif incident and not history.shares_traffic:
            low, high = incident.evidence["usual_rows"]
        else:
            return []
        factor, rows = self.volume_factor, last.rows
        if (rows * factor > low or low - rows < 5 * np.sqrt(low)) and rows < high * factor + 20:
            return []
        onset = incident.onset if incident else last.start
        summary = (
            f"A window had {rows:,} rows where {low:,.0f} to {high:,.0f} are usual, "
            f"since {history.windowing.show(onset)}."
        )
        return [
            Finding("volume", "warning", summary, onset, evidence={"usual_rows": [low, high], "rows": rows})
        ]


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or share == 0 else f"{share * 100:.2g}%"
