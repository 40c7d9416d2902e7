"""Statistics of every column in every window, scanned for a recent rise. A rise is only a suspicion."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.core.detection.episodes import Timeline, find_onset
from monitor.core.detection.noise import LENGTHS, Rise, Track, scan
from monitor.core.detection.state import Signal
from monitor.core.history import gather
from monitor.core.stats.bins import MISSING
from monitor.core.stats.misfit import of_a_sample, recurring
from monitor.core.stats.series import Series
from monitor.core.stats.window import Window

# How many columns have their rows looked at, and the least score for a place among them.
CANDIDATES, CANDIDATE_SCORE = 4, 2.0
# Seasons move these too, slowly. So only a step counts, within this many windows.
STEP_WINDOWS = {"shift": 6, "constant": 6}
# Of fractions, on the arcsine scale, where 0.2 is from 0% to 4%, or from 50% to 70%.
LEAST_RISE = {"missing": 0.15, "constant": 0.15, "off_grid": 0.5}


class Suspicion(NamedTuple):
    column: int
    onset: int  # a position in the timeline
    candidates: list[int]  # it and others that rose with it: a broken column misleads its partners too


def fractions(values: np.ndarray, rows: np.ndarray) -> Track:
    """On the scale where their sampling noise does not depend on their size."""
    return Track(np.arcsin(np.sqrt(np.clip(values, 0, 1))), np.full(values.shape, 0.25), rows)


def input_tracks(windows: Sequence[Window], series: Series) -> dict[str, Track]:
    """By column; see `core.stats.witnesses.measure`."""
    blank = np.full(len(series.features), np.nan)
    stats = [window.stats.witnesses for window in windows]

    def stacked(name: str) -> np.ndarray:
        return np.array([getattr(one, name) if one.rows else blank for one in stats], float)

    rows = np.array([max(one.rows, 1) for one in stats])
    tracks = {kind: Track(stacked(kind), stacked(f"{kind}_variance"), rows) for kind in ("shift", "surprise")}
    # Plain signs have tracks of their own, since a column's ordinary shifts can drown them.
    everyone = gather(windows, lambda window: window.rows)
    missing = gather(windows, lambda window: window.stats.inputs.counts[:, MISSING]) / everyone[:, None]
    constant = gather(windows, lambda window: window.stats.inputs.mode_fraction)
    watched = np.where(np.isnan(tracks["shift"].values[-1]), np.nan, 0)
    tracks["missing"], tracks["constant"] = (
        fractions(values + watched, everyone) for values in (missing, constant)
    )
    return tracks | {"off_grid": fractions(stacked("off_grid"), rows)}


def label_tracks(windows: Sequence[Window], series: Series) -> dict[str, Track]:
    """By column: its feature's loss contribution and misdirection, and its misfit."""

    def by_column(value: Callable[[Window], np.ndarray | None]) -> np.ndarray:
        return gather(windows, value)[:, series.feature_of_column]

    explained, labelled = gather(windows, lambda w: (w.stats.labels.rows, w.labelled)).T
    misfit = (
        recurring(np.nan_to_num(gather(windows, lambda w: w.stats.labels.misfit)))
        / np.sqrt(labelled)[:, None]
    )
    contribution = (
        by_column(lambda w: w.contributions),
        by_column(lambda w: w.stats.labels.contribution_variance),
    )
    misdirection = (
        by_column(lambda w: w.stats.labels.misdirection),
        by_column(lambda w: w.stats.labels.misdirection_variance),
    )
    return {
        "contribution": Track(*contribution, explained),
        "misdirection": Track(*misdirection, explained),
        "misfit": Track(misfit, np.ones(misfit.shape), labelled),
    }


def stretches(timeline: Timeline) -> np.ndarray:
    """The lengths to try: none is longer than the live windows."""
    live = len(timeline.live)
    lengths = np.unique(np.minimum(LENGTHS[live + 8 >= LENGTHS], live))
    return lengths[lengths >= LENGTHS[0]]


class Screen:
    def __init__(self, timeline: Timeline, series: Series, labels: bool) -> None:
        self.timeline, self.names = timeline, [feature.name for feature in series.features]
        tracks = (label_tracks if labels else input_tracks)(timeline.windows, series)
        self.tracks = {kind: timeline.level(track) for kind, track in tracks.items()}
        self.lengths, self.labels = stretches(timeline), labels
        self._own_misfit = of_a_sample(series.card.reference_rows)
        self._by_onset: dict[int, dict[str, Rise]] = {}
        # The onset and the end are read from these. Misfit starts a window late.
        self.timely = [kind for kind in tracks if kind != "misfit"]
        self.tested = np.count_nonzero(~np.isnan(tracks[self.timely[0]].values[-1]))

    def _scan(self, lengths: np.ndarray) -> dict[str, Rise]:
        rises = {kind: scan(track, lengths, self.timeline.first_live) for kind, track in self.tracks.items()}
        # Live windows all differ from the reference by its sampling error, and its own windows do not.
        of_reference = self.timeline.first_live / np.maximum(len(self.timeline.windows) - lengths, 1)
        least = LEAST_RISE | {"misfit": self._own_misfit * of_reference[:, None]}
        return {
            kind: replace(rise, score=rise.score * (rise.size > least.get(kind, 0)))
            for kind, rise in rises.items()
        }

    def _score(self, rises: dict[str, Rise], lengths: np.ndarray) -> np.ndarray:
        """(lengths, columns). A contribution also rises when rows get harder, so it only has to agree."""
        if self.labels:
            return np.maximum(rises["misdirection"].score, rises["misfit"].score - 0.5) * (
                rises["contribution"].score > 1
            )
        steps = {kind: (lengths <= STEP_WINDOWS.get(kind, np.inf))[:, None] for kind in rises}
        return np.max([rise.score * steps[kind] for kind, rise in rises.items()], axis=0)

    def score(self, column: int, onset: int) -> float:
        return self._score(self._since(onset), np.array([len(self.timeline.windows) - onset]))[0, column]

    def bar(self, threshold: float) -> float:
        """Each further column is another chance of a false alarm."""
        return float(np.sqrt((threshold - (not self.labels)) ** 2 + 2 * np.log(self.tested or 1)))

    def suspicions(self, threshold: float, cleared: np.ndarray) -> list[Suspicion]:
        """The strongest first, without the flagged columns."""
        if not len(self.lengths):
            return []
        bar, rises = self.bar(threshold), self._scan(self.lengths)
        scores = self._score(rises, self.lengths)
        best = scores.max(axis=0) * ~cleared
        found = []
        for column in np.argsort(-best)[: min(np.count_nonzero(best > bar), 2 * CANDIDATES)].tolist():
            # Scores level off, so the likeliest stretch is chosen by the size of the rise.
            sizes = np.max(
                [
                    rise.size[:, column] / (rise.noise[:, column] + 1e-300) * (rise.score[:, column] > 0)
                    for rise in rises.values()
                ],
                axis=0,
            )
            length = int(self.lengths[np.argmax(sizes * np.sqrt(self.lengths) * (scores[:, column] > bar))])
            start = len(self.timeline.windows) - length
            onset = find_onset(
                self.deviations(self.signals([column], start)), length, max(self.timeline.first_live, 3)
            )
            found.append(Suspicion(column, onset, self.candidates(onset, cleared, column)))
        return found

    def candidates(self, onset: int, cleared: np.ndarray, first: int | None = None) -> list[int]:
        """The columns that rose most since an onset."""
        rises = self._since(onset).values()
        sizes = (
            sum(
                np.maximum(rise.size[0], 0) / (rise.noise[0] + 1e-300) * (rise.score[0] > CANDIDATE_SCORE)
                for rise in rises
            )
            * ~cleared
        )
        ranked = [column for column in np.argsort(-sizes)[:CANDIDATES].tolist() if sizes[column] > 0]
        return ranked if first is None or first in ranked else [first, *ranked[: CANDIDATES - 1]]

    def signals(self, columns: Iterable[int], onset: int) -> list[Signal]:
        return [signal for column in columns for signal in self._signals(column, onset)]

    def _signals(self, column: int, onset: int) -> list[Signal]:
        rises = {kind: rise for kind, rise in self._since(onset).items() if rise.noise[0, column] > 0}
        risen = [kind for kind, rise in rises.items() if rise.score[0, column] > CANDIDATE_SCORE] or list(
            rises
        )
        timely = [kind for kind in risen if kind in self.timely] or risen
        figures = {
            kind: (rise.before[0, column], rise.noise[0, column], rise.size[0, column])
            for kind, rise in rises.items()
        }
        return [
            Signal(kind, self.names[column], float(level), float(noise), float(size / noise))
            for kind, (level, noise, size) in figures.items()
            if kind in timely
        ]

    def deviations(self, signals: Sequence[Signal]) -> np.ndarray:
        """(windows, signals), in units of noise. A column that the model no longer takes counts as sound."""
        return np.transpose(
            [
                (self.tracks[s.kind].values[:, self.names.index(s.column)] - s.level) / s.noise
                if s.column in self.names
                else np.zeros(len(self.timeline.windows))
                for s in signals
            ]
        )

    def _since(self, onset: int) -> dict[str, Rise]:
        if onset not in self._by_onset:
            self._by_onset[onset] = self._scan(np.array([len(self.timeline.windows) - onset]))
        return self._by_onset[onset]
