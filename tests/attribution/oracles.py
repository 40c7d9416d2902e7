"""Independent answers: Shapley values by enumeration, through the library's own `predict`."""

from itertools import product
from math import comb

import numpy as np
import pandas as pd


def mixed_rows(count=1500, seed=0, missing=True, categories=True):
    """Four features that matter, one that is constant, and a score that depends on them."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "age": rng.normal(size=count).round(1),
            "monthly fee": rng.gamma(2, size=count),
            "visits": rng.poisson(1, count).astype(float),
            "plan": pd.Categorical(rng.choice(list("abcdef"), count), list("abcdef")),
            "unused": 1.0,
        }
    )
    code = rows["plan"].cat.codes
    score = rows["age"] * (rows["visits"] > 0) + np.log(rows["monthly fee"]) + code % 3 - 1.5
    if not categories:
        rows["plan"] = code.astype(float)
    if missing:
        rows.loc[rng.random(count) < 0.1, "age"] = np.nan
        rows.loc[rng.random(count) < 0.05, "plan"] = np.nan
    return rows, (score + rng.normal(size=count) / 2).to_numpy()


def target(score, task):
    return {
        "binary": (score > 0).astype(int),
        "multiclass": np.digitize(score, [-1, 0.5]),
        "regression": score,
        "count": np.floor(np.exp(score / 2)),
    }[task]


def pair_shapley(predict, row, background):
    """(background rows, features, outputs): exact values against each background row."""
    width = row.shape[1]
    coalitions = np.array(list(product([False, True], repeat=width)))
    both = pd.concat([row, background], ignore_index=True)
    others = np.tile(np.arange(1, len(both)), len(coalitions))
    hybrids = pd.DataFrame(
        {
            name: both[name].iloc[np.where(from_row.repeat(len(background)), 0, others)].array
            for name, from_row in zip(both.columns, coalitions.T, strict=True)
        }
    )
    worth = np.asarray(predict(hybrids), float).reshape(len(coalitions), len(background), -1)
    values = np.zeros((len(background), width, worth.shape[2]))
    for coalition, value in zip(coalitions, worth, strict=True):
        size = coalition.sum()
        for j in range(width):
            before = size - coalition[j]
            values[:, j] += (1 if coalition[j] else -1) * value / (width * comb(width - 1, before))
    return values


def output_shapley(predict, rows, background):
    return np.array([pair_shapley(predict, rows.iloc[[i]], background).mean(0) for i in range(len(rows))])


def loss_contributions(predict, loss, rows, labels, background):
    """The rescale rule: each pair's values, times the loss's slope between its two outputs."""
    contributions, others = [], np.ravel(predict(background)).astype(float)
    for i, label in enumerate(labels):
        output = float(np.ravel(predict(rows.iloc[[i]]))[0])
        gap = np.where(np.abs(output - others) < 1e-6, 1e-6, output - others)
        slope = (loss(others + gap, label) - loss(others, label)) / gap
        pairs = pair_shapley(predict, rows.iloc[[i]], background)[..., 0]
        contributions.append((pairs * slope[:, None]).mean(0))
    return np.array(contributions)


def log_loss(margin, label):
    return np.logaddexp(0, margin) - label * margin


def squared_error(output, label):
    return (output - label) ** 2
