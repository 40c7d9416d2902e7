"""Settles what a model's file and its logs leave open about how it was served.

Our copy is compared with the library at load, but both then get the same input. Only the logged
predictions can show that this input, or the rounds in use, are the ones that served.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from monitor.core.data.inputs import MISSING_VALUES, Feature, encode
from monitor.core.data.samples import sample
from monitor.core.data.tables import logged_predictions
from monitor.core.data.values import spelling_key, with_names
from monitor.core.errors import InputError, describe, listed
from monitor.core.losses import normalised, predict
from monitor.core.model import Model

TRIED_ROWS, JUDGED_ROWS, FEWEST_ROWS = 200, 1000, 5
MOST_CODES = 10_000


@dataclass(frozen=True)
class Reading:
    """A model, and how its columns are handed to it."""

    model: Model
    features: Sequence[Feature]
    outputs: int = 1
    settled: bool = True  # False while another reading may be the one that served
    unordered: Sequence[str] = ()  # categories whose order is a guess

    def output(self, table: pa.Table) -> np.ndarray:
        return self.model.output(encode(self.features, table))

    def with_feature(self, index: int, feature: Feature) -> "Reading":
        return replace(self, features=[*self.features[:index], feature, *self.features[index + 1 :]])

    def require_order(self) -> None:
        if self.unordered:
            raise InputError(
                f"The model does not store the categories of {listed(self.unordered)}, and no logged "
                "predictions confirm their order. List them, in training order, under `categories`."
            )


def first_reading(model: Model, features: Sequence[Feature], table: pa.Table, where: str) -> Reading:
    """The first that it accepts. A log does not say if texts were categoricals, or times were parsed."""
    if model.remote:
        return Reading(model, features)
    as_categorical = [replace(f, dtype="category") if f.levels else f for f in features]
    tried = [list(features), as_categorical]
    tried += [[replace(f, dtype="object") if f.kind == "time" else f for f in each] for each in tried]
    table, failures = table.filter(sample(len(table), JUDGED_ROWS)), []
    for candidate in dict.fromkeys(map(tuple, tried)):
        rows = encode(candidate, table)
        usual = np.isfinite(rows.known()).all(axis=1)
        rows = rows[usual] if usual.any() else rows
        try:
            completed = model.complete(rows) if model.complete else model
            output = completed.output(rows[:TRIED_ROWS])
            return Reading(completed, candidate, output.shape[1])
        except (InputError, OSError):
            raise
        except Exception as error:
            failures.append(error)
    kinds = listed(f"{f.name}: {f.kind}" for f in sorted(features, key=lambda f: f.is_numeric))
    raise InputError(
        f"{where}: the model fails on its rows ({describe(failures[0])[:400]}). It was given {kinds}. "
        "If one of these is of another type, state that under `types`."
    ) from failures[0]


def settle(
    reading: Reading,
    reference: pa.Table,
    stated: Collection[str],
    logs: Iterator[pa.Table],
    prediction: Sequence[str],
    earlier: Sequence[Feature] = (),
) -> Reading:
    """The reading that one of the `logs` confirms, in its columns `prediction`; else the likeliest.

    `stated` names the categories whose order is known. `earlier` features win where the logs cannot tell.
    """
    model, names = reading.model, [feature.name for feature in reading.features]
    coded = [index for index in model.coded if names[index] not in stated]
    choices = {index: _orders(reading.features[index]) for index in coded}
    if not model.remote:
        choices = {
            at: found for at in range(len(names)) if (found := _nulls(reading, at, reference))
        } | choices
    if not choices and not model.variants:
        return reading
    for index, options in choices.items():
        kept = [one for one in options if one in [replace(f, summary=one.summary) for f in earlier]]
        reading = reading.with_feature(index, (kept or options)[0])
    for log in logs if prediction else ():
        log = with_names(log, names)
        logged = logged_predictions(log, prediction, reading.outputs)
        rows = np.flatnonzero(np.isfinite(logged).all(axis=1))[-JUDGED_ROWS:]
        if len(rows) < FEWEST_ROWS:
            continue
        judge = Judge(log.take(rows), logged[rows])
        best = min((replace(reading, model=one) for one in (model, *model.variants)), key=judge.misfit)
        for index, options in 2 * list(choices.items()):  # Twice, since one wrong column blurs the others.
            best = min([best, *(best.with_feature(index, one) for one in options)], key=judge.misfit)
        if judge.confirms(best, coded):
            return best
    return replace(reading, settled=False, unordered=[names[index] for index in coded])


@dataclass(frozen=True)
class Judge:
    """Rows with their logged predictions. A few may have been served by an earlier model."""

    log: pa.Table
    logged: np.ndarray

    def misfit(self, reading: Reading) -> float:
        return float(np.log(np.clip(self.gaps(reading), 1, 1e9)).mean())

    def confirms(self, reading: Reading, coded: Collection[int]) -> bool:
        """Most rows must agree, and so must most of those at each level of the `coded` columns."""
        agree, codes = pd.Series(self.gaps(reading) <= 1), encode(reading.features, self.log).known()
        by_level = (agree.groupby(codes[:, index]).agg(["mean", "size"]) for index in coded)
        return agree.mean() > 0.5 and all((each["mean"][each["size"] > 2] > 0.5).all() for each in by_level)

    def gaps(self, reading: Reading) -> np.ndarray:
        """By row, in units of what rounding allows for."""
        try:
            ours = predict(reading.model.link, reading.output(self.log))
        except ValueError:  # It refuses a row that did get a prediction.
            return np.full(len(self.log), np.inf)
        # Which class the logged score stands for is another matter.
        theirs = [self.logged, 1 - self.logged if reading.model.task == "binary" else normalised(self.logged)]
        gaps = [np.nan_to_num(np.abs(ours - one) / self._rounding, nan=np.inf).max(axis=1) for one in theirs]
        return min(gaps, key=np.median)

    @cached_property
    def _rounding(self) -> np.ndarray:
        fits = (d for d in range(7) if np.allclose(self.logged, self.logged.round(d), rtol=2e-7, atol=0))
        return 0.5 * 10.0 ** -next(fits, 7) + 1e-4 * self.logged.std() + 1e-5 * np.abs(self.logged)


def _orders(feature: Feature) -> list[Feature]:
    """Sorted as numbers or as text, as pandas would have; or the values are the codes themselves."""
    levels = feature.levels or ()
    orders = [levels, tuple(sorted(levels, key=str))]
    numbers = [key for level in levels if isinstance(key := spelling_key(level), float)]
    if numbers and len(numbers) == len(levels):
        orders.insert(0, tuple(sorted(levels, key=spelling_key)))
        if all(number.is_integer() and 0 <= number < MOST_CODES for number in numbers):
            orders.append(tuple(range(int(max(numbers)) + 1)))
    return [replace(feature, levels=order) for order in dict.fromkeys(orders)]


def _nulls(reading: Reading, index: int, reference: pa.Table) -> list[Feature]:
    """The ways to hand over a column's missing values, if they make a difference; the present one first."""
    feature = reading.features[index]
    if feature.kind not in ("category", "text"):
        return []
    rows = reference.filter(np.isnan(encode([feature], reference).matrix[:, 0]))[:TRIED_ROWS]
    ways = (
        replace(feature, missing=one, verbatim=words) for one in MISSING_VALUES for words in (True, False)
    )
    answers = {}
    for way in dict.fromkeys([feature, *ways]) if len(rows) else ():
        with suppress(Exception):  # The model cannot have been served this way.
            answers[way] = reading.with_feature(index, way).output(rows).tobytes()
    matters = len(set(answers.values())) > 1 or (answers and feature not in answers)
    return list(answers) if matters else []
