"""Exact models fitted to another's answers: a surrogate stands in for it; a control speeds up sampling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from monitor.config.registry import model_context
from monitor.core.attribution.attributor import Control
from monitor.core.attribution.black_box import LINK_OF_TASK
from monitor.core.attribution.sampling import rows_per_call
from monitor.core.data.inputs import Inputs
from monitor.core.data.samples import shuffled
from monitor.core.data.summaries import Projected, Times, ridge
from monitor.core.errors import InputError
from monitor.core.losses import to_output
from monitor.core.model import Linear, Model, Part
from monitor.core.stats.window import MIN_ROWS

# A control is fitted to this many rows for each feature, within these bounds.
ROWS_PER_FEATURE, FEWEST_ROWS, MOST_ROWS, MOST_CELLS = 1500, 3000, 30_000, 3_000_000
PROBED_ROWS = 100
Transform = Callable[[Inputs], np.ndarray]


def fit_surrogate(inputs: Inputs, logged: np.ndarray, task: str) -> tuple[Model, float]:
    """The surrogate, and its fidelity: R2 against logged outputs on rows that it did not see."""
    known = np.isfinite(logged).all(axis=1)
    if known.sum() < MIN_ROWS:
        raise InputError(f"A surrogate needs at least {MIN_ROWS} rows with a logged prediction.")
    link = LINK_OF_TASK[task]
    if link != "identity" and (logged[known].min() < 0 or logged[known].max() > 1):
        raise InputError("Logged predictions of a classifier must be probabilities, from 0 to 1.")
    inputs, target = inputs[known], to_output(link, logged[known])
    held_out = shuffled(len(target)) < len(target) // 5
    trees = _fit_trees(
        _as_numbers(inputs[~held_out], target[~held_out]), inputs[~held_out], target[~held_out]
    )
    model = replace(trees, link=link, description="a surrogate fitted to the logged predictions")
    return model, _r2(model.output(inputs[held_out]), target[held_out])


def fit_control(model: Model, background: Inputs) -> Control:
    """A linear model and trees on what it misses, fitted to the kind of rows that sampling scores."""
    if len(background) < MIN_ROWS:
        return Control([], 0.0, background)
    width = len(background.features)
    count = min(max(ROWS_PER_FEATURE * (width - 1), FEWEST_ROWS), MOST_ROWS, MOST_CELLS // width)
    # Held-out mixtures draw on rows of their own, as those of new rows will.
    apart = np.flatnonzero(shuffled(len(background)) < len(background) // 10)
    rest = np.setdiff1d(np.arange(len(background)), apart)
    inputs, target = _scored_mixtures(model, background[rest], background[rest], count - count // 10)
    others, truth = _scored_mixtures(model, background[apart], background, count // 10)
    numbers = _as_numbers(inputs, target, _unused(model, background))
    linear = _fit_linear(numbers, inputs, target)
    trees = _fit_trees(
        numbers, inputs, target - linear.output(inputs), max_iter=400, max_depth=None, max_features=0.5
    )
    fidelity = _r2(linear.output(others) + trees.output(others), truth)
    return Control([Part(linear), Part(trees)] if fidelity > 0 else [], max(fidelity, 0), background[apart])


def _unused(model: Model, background: Inputs) -> list[int]:
    """Columns that seem to move no output. If the control ignores them too, they get exactly zero."""
    rows, others = background[:PROBED_ROWS], background[shuffled(len(background), PROBED_ROWS)]
    usual, columns = model.output(rows), np.arange(len(rows.features))
    swapped = (rows.mixed(others, np.tile(columns != at, (len(rows), 1))) for at in columns)
    return [at for at, each in enumerate(swapped) if np.array_equal(model.output(each), usual)]


def _scored_mixtures(model: Model, first: Inputs, second: Inputs, count: int) -> tuple[Inputs, np.ndarray]:
    """Rows with some cells from one of `first`, and the rest from one of `second`; and their outputs."""
    rng = np.random.default_rng(0)
    keep = rng.random((count, len(first.features))) < rng.random((count, 1))
    rows = first[rng.integers(len(first), size=count)].mixed(
        second[rng.integers(len(second), size=count)], keep
    )
    step = rows_per_call(rows)
    output = np.concatenate([model.output(rows[start : start + step]) for start in range(0, count, step)])
    finite = np.isfinite(output).all(axis=1)
    return rows[finite], output[finite]


def _as_numbers(inputs: Inputs, target: np.ndarray, unused: Sequence[int] = ()) -> Model:
    """A model whose `transform` and `source_column` turn every kind of feature into numbers."""
    coders = {at: _coder(inputs, at, target) for at, f in enumerate(inputs.features) if not f.is_numeric}
    coders |= dict.fromkeys(unused, lambda rows: np.zeros((len(rows), 1)))

    def columns(rows: Inputs) -> list[np.ndarray]:
        return [
            coders[at](rows) if at in coders else rows.matrix[:, at, None] for at in range(len(rows.features))
        ]

    sources = np.repeat(np.arange(len(inputs.features)), [one.shape[1] for one in columns(inputs[:1])])

    def transform(rows: Inputs) -> np.ndarray:
        return np.concatenate(columns(rows), axis=1)

    return Model("identity", transform, transform=transform, source_column=sources)


def _coder(inputs: Inputs, index: int, target: np.ndarray) -> Transform:
    summary, count = inputs.features[index].summary, len(inputs.features[index].levels or ())
    if isinstance(summary, Times):

        def calendar(rows: Inputs) -> np.ndarray:
            times = summary.parse(rows.originals[index]).dt
            return np.c_[times.year + times.day_of_year / 367, times.month, times.day_of_week, times.hour]

        return calendar
    if isinstance(summary, Projected):
        present = ~np.isnan(inputs.matrix[:, index])
        fitted = summary.fitted(inputs.originals[index][present], target[present] - target.mean(axis=0))
        return lambda rows: fitted.project(rows.originals[index], ~np.isnan(rows.matrix[:, index]))[:, None]

    def codes(rows: Inputs) -> np.ndarray:
        return np.fmin(rows.matrix[:, index], count).astype(int)

    # Categories in order of their mean output, so that any number of them splits well.
    sums = np.bincount(codes(inputs), target[:, 0], count + 1) + target[:, 0].mean()
    means = sums / (np.bincount(codes(inputs), minlength=count + 1) + 1)
    return lambda rows: means[codes(rows), None]


def _fit_linear(numbers: Model, inputs: Inputs, target: np.ndarray) -> Model:
    seen = np.ma.masked_invalid(numbers.transform(inputs))
    low, high, mean, spread = (one.filled(0) for one in (seen.min(0), seen.max(0), seen.mean(0), seen.std(0)))

    def transform(rows: Inputs) -> np.ndarray:
        # Clipped, or a value in the wrong unit would make it far larger than the model that it imitates.
        return np.nan_to_num(np.clip(numbers.transform(rows), low, high) - mean) / np.where(
            high > low, spread, 1
        )

    form = Linear(ridge(transform(inputs), target), target.mean(axis=0))
    return replace(
        numbers,
        form=form,
        transform=transform,
        output=lambda rows: transform(rows) @ form.weights + form.intercept,
    )


def _fit_trees(numbers: Model, inputs: Inputs, target: np.ndarray, **options: Any) -> Model:
    from sklearn.ensemble import (
        HistGradientBoostingRegressor,  # Slow to import, and exact models never need it.
    )

    matrix = numbers.transform(inputs)
    matrix[:, np.isnan(matrix).all(axis=0)] = 0
    options = {"max_iter": 200, "max_depth": 6, "min_samples_leaf": 10, "early_stopping": False} | options
    fitted = [HistGradientBoostingRegressor(**options, random_state=0).fit(matrix, one) for one in target.T]
    forms = [model_context("regression").adopt(one).form for one in fitted]
    return replace(
        numbers,
        output=lambda rows: np.stack([one.predict(numbers.transform(rows)) for one in fitted], axis=1),
        form=[form[0] for form in forms if isinstance(form, Sequence)],
    )


def _r2(fitted: np.ndarray, truth: np.ndarray) -> float:
    return float(1 - ((fitted - truth) ** 2).mean() / max(truth.var(axis=0).mean(), 1e-12))
