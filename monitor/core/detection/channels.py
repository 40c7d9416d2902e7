"""The ways in which a column can break, each as a noisy channel from its true values to the logged ones.

A channel's *density* of a logged value is its probability given the rest of the row, over its
frequency among the rows at hand. That ratio does not depend on units, so all kinds can be compared.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from monitor.core.data.inputs import Inputs
from monitor.core.detection.diagnosis import Diagnosis
from monitor.core.detection.rescaling import best_rescaling
from monitor.core.stats.bins import novel_fraction
from monitor.core.stats.forest import SLOTS
from monitor.core.stats.witnesses import MISSING_SLOT, Teacher, code, tilted

# The value whose frequency rose most gets a slot of its own, after the witness's.
PILE = SLOTS
# A change of population makes a slot at most this many times commoner or rarer.
MOST_REWEIGHTING = 3
# A value this part of the sound range beyond it, and the factor on its density.
FAR, ABSURD = 0.15, 0.001
MIN_BELIEF, SEARCH_ROWS = 0.005, 1000
# Rare categories share a slot, and one of them cannot stand for all.
RARE, RARE_DONORS = MISSING_SLOT - 1, 10


@dataclass(frozen=True)
class Channel:
    """What it does to a row that it touches."""

    diagnosis: Diagnosis | None
    # The density of the logged value jointly with each possible true one: (rows, 1 + candidates). The first
    # is the logged value itself. The others are the `repair`, or else a value from each slot.
    density: np.ndarray
    intact: np.ndarray  # the density of a value that it has not touched
    repair: dict[int, np.ndarray] | None = None  # true values by column
    plain: bool = True  # what it does to the histogram is unlike any change of population
    slack: float = 0  # nats a row that a change of population would gain on top of it


class Suspect:
    """One column of the rows since an onset, beside what the rest of each row says of it."""

    def __init__(
        self, column: int, teacher: Teacher, sound: Inputs, rows: Inputs, without: Collection[int]
    ) -> None:
        self.column, self.rows, self.coding = column, rows, teacher.codings[column]
        self.values, self.sound, self._sound = rows.matrix[:, column], sound.matrix[:, column], sound
        self._codings, self._witness = teacher.codings, teacher.witness(column, without)
        self.partners, self.pile = self._witness.partners, _risen_most(self.values, self.sound)
        self.belief = self._belief(rows)
        self.slot = self.slots(self.values)
        self.frequency = _frequency(self.slot)
        self.intact = self.density_of(self.values)
        crowded = not self.coding.ordered and len(np.unique(self.sound[self.slots(self.sound) == RARE])) > 1
        self.donor_slots = np.r_[np.arange(PILE + 1), np.full(RARE_DONORS * crowded, RARE)]

    def _belief(self, rows: Inputs) -> np.ndarray:
        belief = self._witness.belief(code(self._codings, rows, self.partners))
        home = self.coding.slots(np.array([self.pile]))[0]
        part = (np.sum(self.sound == self.pile) + 0.1) / (np.sum(self.coding.slots(self.sound) == home) + 0.2)
        belief = np.c_[belief, belief[:, home] * part]
        belief[:, home] *= 1 - part
        return belief

    @cached_property
    def is_few_valued(self) -> bool:
        return not self.coding.ordered or len(np.unique(self.sound[np.isfinite(self.sound)])) <= MISSING_SLOT

    def slots(self, values: np.ndarray) -> np.ndarray:
        return np.where(values == self.pile, PILE, self.coding.slots(values))

    def density_of(self, values: np.ndarray, belief: np.ndarray | None = None) -> np.ndarray:
        """If these were the true values."""
        slot, belief = self.slots(values), self.belief if belief is None else belief
        return belief[np.arange(len(slot)), slot] / _frequency(slot)[slot]

    def reweighted(self, most: float) -> np.ndarray:
        """The logged values' density if only the population has changed, by at most this factor in a slot."""
        return self._reweighted(self.values, self.belief, most)

    def _reweighted(self, values: np.ndarray, belief: np.ndarray, most: float) -> np.ndarray:
        belief = belief * tilted(belief, _frequency(self.slots(values)) + 1e-6, float(most))
        return self.density_of(values, belief / belief.sum(axis=1, keepdims=True))

    @cached_property
    def associated(self) -> np.ndarray:
        """Whatever their histogram. Seasons move that a long way, so only plain channels may rest on it."""
        return self.reweighted(1000)

    @cached_property
    def donors(self) -> np.ndarray:
        """(rows, donors): a sound value from each of `donor_slots`."""
        slot = self.slots(self.sound)
        counts = np.bincount(slot, minlength=PILE + 1)
        starts, counts = (np.cumsum(counts) - counts)[self.donor_slots], counts[self.donor_slots]
        draws = np.random.default_rng(0).random((len(self.values), len(counts)))
        places = np.minimum(starts + (draws * counts).astype(int), len(slot) - 1)
        return self.sound[np.argsort(slot, kind="stable")][places]

    @cached_property
    def likely(self) -> np.ndarray:
        """`belief`, over the donors that are worth scoring."""
        known = np.bincount(self.slots(self.sound), minlength=PILE + 1) > 0
        belief = np.where((self.belief > MIN_BELIEF) & known, self.belief, 0)
        belief = (belief / np.bincount(self.donor_slots))[:, self.donor_slots]
        return belief / np.maximum(belief.sum(axis=1, keepdims=True), 1e-9)

    def channels(
        self, others: Collection[int], by_slot: np.ndarray | None, is_worse: bool
    ) -> Iterator[Channel]:
        """`by_slot` is the label's likelihood with each donor. `others` may have been crossed with it."""
        expected = self.belief.mean(axis=0)
        weighed = self.belief if by_slot is None else self.belief * by_slot[:, : PILE + 1]
        feature = self.rows.features[self.column]
        # No map undoes a cut text or another encoder's vector. But a new signature under each text is as
        # foreign as they are, so that counts only once the loss `is_worse`.
        is_foreign = bool(feature.summary) and novel_fraction(self._sound, self.rows, self.column) > 0.5
        unnamed = self._replaced(None, self.frequency[self.slot])
        yield unnamed if is_foreign and is_worse else replace(unnamed, intact=self.associated, plain=False)
        yield replace(self._replaced(Diagnosis("scrambled"), expected[self.slot]), plain=False)
        if self.frequency[MISSING_SLOT] > expected[MISSING_SLOT]:
            yield self._replaced(Diagnosis("missing"), self.slot == MISSING_SLOT)
        if feature.summary:
            yield from self._beneath_summary(is_foreign)
            return
        named = self._named_slots()
        if self.frequency[PILE] > expected[PILE]:
            yield self._replaced(Diagnosis("constant", (self._name(self.pile),)), self.slot == PILE)
            lost = max(named, key=lambda slot: expected[slot] - self.frequency[slot], default=PILE)
            if lost != PILE:
                names = self._name(named[lost]), self._name(self.pile)
                yield self._replaced(Diagnosis("renamed", names), self.slot == PILE, only=lost)
        if len(named) > 1:
            yield self._swap(named, weighed)
        if self.coding.ordered and len(np.unique(self.sound[np.isfinite(self.sound)])) > 2:
            yield from self._rescale(weighed)
        for other in others:
            if self.rows.features[other].levels == feature.levels and not self.rows.features[other].summary:
                yield self._crossed(other)

    def _beneath_summary(self, is_foreign: bool) -> Iterator[Channel]:
        """A map of a summary is no map of the values, unless it moves a time. Its offset is then in days."""
        # Different texts can share a summary, and a time that is stuck grows older.
        hit = ~np.isnan(self.values) if is_foreign else self.slot == PILE
        rows = self.rows.column(self.column)[hit]
        if len(np.unique(rows.identities())) == 1 < len(rows):
            chance = self.frequency[self.slot] * hit / hit.mean()
            yield self._replaced(Diagnosis("constant", tuple(rows[:1].shown(0))), chance)
        elif self.rows.features[self.column].kind == "time" and hit.any():
            older = np.nanmean(self.values) - np.nanmean(self.sound)
            true, diagnosis = self.values - older, Diagnosis("rescaled", offset=float(f"{-older:.4g}"))
            yield replace(self._mapped(diagnosis, {self.column: true}, self.density_of(true)), plain=False)

    def _replaced(self, diagnosis: Diagnosis | None, chance: np.ndarray, only: int | None = None) -> Channel:
        """The true value is lost, and the logged one comes with that `chance` in its place."""
        hit = np.ones(PILE + 1) if only is None else 1.0 * (np.arange(PILE + 1) == only)
        density = self.likely * hit[self.donor_slots] * (chance / self.frequency[self.slot])[:, None]
        return Channel(diagnosis, np.c_[self.intact * (1 - hit[self.slot]), density], self.intact)

    def _mapped(self, diagnosis: Diagnosis, repair: dict[int, np.ndarray], density: np.ndarray) -> Channel:
        for column, true in repair.items():
            # The last slot takes any value, however absurd, so a repair must not be let off with that.
            sound = self._sound.matrix[:, column]
            density = density * np.where(
                _is_far(true, sound) & ~_is_far(self.rows.matrix[:, column], sound), ABSURD, 1
            )
        return Channel(diagnosis, np.c_[np.zeros(len(density)), density], self.intact, repair)

    def _crossed(self, other: int) -> Channel:
        matrix = self.rows.matrix.copy(order="K")
        matrix[:, [self.column, other]] = matrix[:, [other, self.column]]
        belief = self._belief(replace(self.rows, matrix=matrix))
        true, repair = matrix[:, self.column], {column: matrix[:, column] for column in (self.column, other)}
        density = self.density_of(true, belief)
        # Crossed columns can have the same histogram, so this needs the freedom that its rival has.
        slack = float(np.log(self._reweighted(true, belief, MOST_REWEIGHTING) / density).mean())
        diagnosis = Diagnosis("crossed", (self.rows.features[other].name,))
        return replace(self._mapped(diagnosis, repair, density), slack=slack)

    def _swap(self, named: dict[int, float], weighed: np.ndarray) -> Channel:
        slots = list(named)
        # What the rows logged in one slot would gain by being in another.
        moved = np.array([np.log(weighed[self.slot == slot][:, slots]).sum(axis=0) for slot in slots])
        moved -= np.diag(moved)[:, None]
        gain = moved + moved.T - np.diag(np.full(len(slots), np.inf))
        first, second = (named[slots[at]] for at in np.unravel_index(gain.argmax(), gain.shape))
        true = np.where(self.values == first, second, np.where(self.values == second, first, self.values))
        names = sorted([self._name(first), self._name(second)], key=str)
        return self._mapped(Diagnosis("swapped", tuple(names)), {self.column: true}, self.density_of(true))

    def _rescale(self, weighed: np.ndarray) -> Iterator[Channel]:
        some = slice(None, None, -(-len(self.values) // SEARCH_ROWS))

        def merit(values: np.ndarray) -> float:
            return float(np.log(self.density_of(values, weighed[some])).mean())

        if found := best_rescaling(self.values, some, self.sound, merit):
            diagnosis = Diagnosis("rescaled", factor=found.factor, offset=found.offset)
            density = self.density_of(found.true) * found.credit
            yield replace(self._mapped(diagnosis, {self.column: found.true}, density), plain=found.plain)

    def _named_slots(self) -> dict[int, float]:
        """The slots that hold one value each, with that value."""
        distinct = np.unique(self.sound[np.isfinite(self.sound)])
        slots = self.slots(distinct)
        alone = np.bincount(slots, minlength=PILE + 1)[slots] == 1
        alone &= self.is_few_valued
        return dict(zip(slots[alone].tolist(), distinct[alone].tolist(), strict=True))

    def _name(self, value: float) -> Any:
        levels = self.rows.features[self.column].levels
        if levels is None:
            return int(value) if value.is_integer() else float(f"{value:.7g}")
        return [*levels, *self.rows.unseen.get(self.column, ())][int(value)]


def _is_far(values: np.ndarray, sound: np.ndarray) -> np.ndarray:
    known = sound[np.isfinite(sound)]
    low, high = (known.min(), known.max()) if len(known) else (0, 0)
    return (values < low - FAR * (high - low)) | (values > high + FAR * (high - low))


def _frequency(slot: np.ndarray) -> np.ndarray:
    return np.bincount(slot, minlength=PILE + 1) / len(slot)


def _risen_most(values: np.ndarray, sound: np.ndarray) -> float:
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    ordered = np.sort(sound)
    before = np.searchsorted(ordered, distinct, "right") - np.searchsorted(ordered, distinct)
    rise = np.sqrt(counts / len(values)) - np.sqrt(before / len(sound))
    return float(distinct[rise.argmax()]) if len(distinct) else np.inf
