"""Sampled Shapley values against exact ones, by the number of model calls. Nothing here is timed."""

import warnings

import catboost
import numpy as np
import pandas as pd
import xgboost
from scipy.special import expit, logit
from sklearn.neural_network import MLPClassifier

from monitor import LossExplainer
from tests.attribution.oracles import output_shapley

TRAINING_ROWS, BACKGROUND_ROWS, EXPLAINED_ROWS = 6000, 500, 60
PLAIN_DRAWS = 16


def table(numbers, categories=()):
    """Correlated numbers that interact, and categories with these numbers of levels."""
    rng, count = np.random.default_rng(0), TRAINING_ROWS + BACKGROUND_ROWS + EXPLAINED_ROWS
    x = (rng.normal(size=(count, 1)) / 2 + rng.normal(size=(count, numbers))).round(2)
    risk = x[:, 0] * (x[:, 1] > 0) + np.sin(2 * x[:, 2]) + np.abs(x[:, 3]) - x[:, 2] * x[:, 4] / 2 - 1
    risk += x[:, 5:] @ (0.5 / np.arange(1, numbers - 4))
    rows = pd.DataFrame(x).add_prefix("x")
    for levels in categories:
        codes = rng.integers(levels, size=count)
        rows[f"c{levels}"] = [f"level {code}" for code in codes]
        risk += np.cos(7 * codes) * (1 + (x[:, 1] > 0) / 2)
    return rows, rng.random(count) < expit(risk)


def plain_permutations(margin, rows, background):
    """Each draw is a background row, stratified by output, with one order of the features and its reverse."""
    rng, width = np.random.default_rng(0), rows.shape[1]
    strata = np.array_split(np.argsort(margin(background)), PLAIN_DRAWS)
    values = np.zeros(rows.shape)
    for stratum in strata:
        partners = background.iloc[rng.choice(stratum, len(rows))].set_axis(rows.index)
        ranks = rng.random(rows.shape).argsort(axis=1)
        for rank in (ranks, width - 1 - ranks):
            path = np.transpose([margin(rows.where(rank < step, partners)) for step in range(width + 1)])
            values += np.take_along_axis(np.diff(path), rank, axis=1) / (2 * PLAIN_DRAWS)
    return values, 2 * PLAIN_DRAWS * (width - 1) + 1


def compared(model, rows, label):
    model.fit(rows[:TRAINING_ROWS], label[:TRAINING_ROWS])
    background, explained, calls = rows[TRAINING_ROWS:-EXPLAINED_ROWS], rows[-EXPLAINED_ROWS:], []

    def predict(frame):
        calls.append(len(frame))
        return model.predict_proba(frame)[:, 1].astype(float)

    def margin(frame):
        return logit(predict(frame))

    if isinstance(model, xgboost.XGBClassifier):
        exact = LossExplainer(model, background).explain_output(explained).values
    else:
        exact = output_shapley(margin, explained, background)[..., 0]
    plain, plain_calls = plain_permutations(margin, explained, background)
    calls.clear()
    with warnings.catch_warnings(action="ignore"):
        explainer = LossExplainer(predict, background, task="binary")
    explainer.explain_output(explained[:1])
    once = sum(calls)
    ours = explainer.explain_output(explained).values
    errors = (np.sqrt(np.mean((values - exact) ** 2) / np.mean(exact**2)) for values in (ours, plain))
    each = (sum(calls) - once) / len(explained)
    return (
        f"{each:.0f} calls a row, after {once:,} once: error {next(errors):.0%}; "
        f"plain permutations, {plain_calls} calls: {next(errors):.0%}"
    )


def against_exact_values():
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    default = catboost.CatBoostClassifier(cat_features=["c30", "c5"], **quiet)
    yield "default CatBoost, 7 features", compared(default, *table(5, [30, 5]))
    network = MLPClassifier((64, 32), early_stopping=True, random_state=0)
    yield "neural network, 7 features", compared(network, *table(7))
    for width in (10, 30):
        trees = xgboost.XGBClassifier(learning_rate=0.1)
        yield f"XGBoost as a black box, {width} features", compared(trees, *table(width))


CASES = [against_exact_values]
