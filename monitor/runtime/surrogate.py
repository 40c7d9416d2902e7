"""With no model to load: boosted trees fitted to the logged predictions stand in for it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from monitor.config.registry import model_context
from monitor.core.attribution.black_box import LINK_OF_TASK
from monitor.core.data.inputs import Inputs
from monitor.core.data.samples import shuffled
from monitor.core.errors import InputError
from monitor.core.losses import to_output
from monitor.core.model import Model
from monitor.core.stats.window import MIN_ROWS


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
    means = _category_means(inputs[~held_out], target[~held_out, 0])

    def transform(rows: Inputs) -> np.ndarray:
        matrix = np.array(rows.known())
        for index, mean in means.items():
            matrix[:, index] = mean[np.nan_to_num(matrix[:, index], nan=-1).astype(int)]
        return matrix

    matrix = transform(inputs[~held_out])
    matrix[:, np.isnan(matrix).all(axis=0)] = 0
    options = {"max_iter": 200, "max_depth": 6, "min_samples_leaf": 10, "early_stopping": False}
    fitted = [
        HistGradientBoostingRegressor(**options, random_state=0).fit(matrix, column)
        for column in target[~held_out].T
    ]
    parts = [model_context("regression").adopt(one) for one in fitted]
    model = replace(
        parts[0],
        link=link,
        output=lambda rows: np.stack([one.predict(transform(rows)) for one in fitted], axis=1),
        form=[part.form[0] for part in parts if isinstance(part.form, Sequence)],
        transform=transform,
        description="a surrogate fitted to the logged predictions",
    )
    error = ((model.output(inputs[held_out]) - target[held_out]) ** 2).mean()
    return model, float(1 - error / max(target[held_out].var(axis=0).mean(), 1e-12))


def _category_means(inputs: Inputs, target: np.ndarray) -> dict[int, np.ndarray]:
    """Categories in order of their mean output, so that any number of them splits well."""
    means = {}
    for index, feature in enumerate(inputs.features):
        if feature.levels is not None:
            count = len(feature.levels)
            codes = np.nan_to_num(inputs.known()[:, index], nan=count).astype(int)
            rows = np.bincount(codes, minlength=count + 1)
            means[index] = (np.bincount(codes, target, count + 1) + target.mean()) / (rows + 1)
    return means
