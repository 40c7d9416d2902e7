"""Tells a model's outputs from its inputs, and which class each stands for, by their values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.optimize import linear_sum_assignment

from monitor.core.data.values import Column, as_numbers, as_text, distinct
from monitor.onboarding.names import SCORE_LIKE_NAMES, named

# Scores are often logged with two decimals.
ROUNDING = 0.03
FEWEST_VALUES = 10
CLOSE = 0.8


def is_probability(values: np.ndarray) -> bool:
    """Decisions, 0 and 1, are none."""
    known = values[np.isfinite(values)]
    return bool(len(known) and known.min() >= 0 and known.max() <= 1 + 1e-6 and (known % 1).any())


def summing_to_one(log: pa.Table, names: Sequence[str]) -> list[str]:
    """Those of the columns that hold the probability of each class; or none."""
    frame = pd.DataFrame({name: as_numbers(log[name])[0] for name in names})
    frame = frame[[name for name in names if is_probability(frame[name].to_numpy())]].dropna()
    frame = frame.loc[:, ~frame.T.duplicated()]
    if frame.empty:
        return []
    weights = np.linalg.lstsq(frame, np.ones(len(frame)))[0]
    group = frame.loc[:, weights > 0.5]
    is_whole = np.quantile(np.abs(group.sum(axis=1) - 1), 0.9) < ROUNDING
    return list(group) if is_whole and group.shape[1] > 1 else []


def best_order(proba: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, float]:
    """The class that each column fits best, and the z-score by which that beats their own order."""
    loss = -np.log(proba.clip(1e-6, 1))
    classes = np.arange(proba.shape[1])
    order = linear_sum_assignment([(label == code) @ loss for code in classes])[1]
    gain = loss[np.arange(len(label)), label] - loss[np.arange(len(label)), order[label]]
    return np.argsort(order), float(gain.mean() * len(gain) ** 0.5 / (gain.std() + 1e-12))


def why_no_feature(column: Column) -> str | None:
    """Such a column would count as one category with a level for each row."""
    texts = pd.Series(distinct(column)[0], dtype=str)
    if len(texts) and texts.str.fullmatch(r"(?s)\s*(\{.*\}|\[.*,.*,.*\])\s*").mean() > 0.5:
        return "holds a list or an object"
    is_scattered = len(texts) > max(100, 0.9 * len(column)) and as_numbers(column)[1].mean() > 0.5
    return "holds other text in nearly every row" if is_scattered else None


def is_other_score(name: str, scores: np.ndarray, column: Column) -> bool:
    """Such as a quantile, or an earlier model's score. An input may have such a name, or be as close."""
    values, score = as_numbers(column)[0], scores[:, -1]
    known = np.isfinite(values + score)
    if not named(SCORE_LIKE_NAMES, [name]) or len(np.unique(values[known])) < FEWEST_VALUES:
        return False
    values, score = values[known], score[known]
    is_near = np.abs(values - score).mean() < 3 * score.std()
    return bool(is_near and np.corrcoef(values, score)[0, 1] > CLOSE)


def follows_from(scores: np.ndarray, column: Column) -> bool:
    """Whether a column is worked out from the scores (rows, outputs), as a decision, a band or a logit is."""
    numbers, other = as_numbers(column)
    values = as_text(column).to_numpy(zero_copy_only=False) if other.any() else numbers
    known = np.isfinite(scores).all(axis=1) & ~pd.isna(values)
    scores, values = scores[known], values[known]
    top = scores.max(axis=1, initial=-np.inf)
    keys = [*scores.T, *([top, top + scores.argmax(axis=1)] if scores.shape[1] > 1 and len(scores) else [])]
    return any(_is_function_of(key, values) for key in keys)


def _is_function_of(score: np.ndarray, values: np.ndarray) -> bool:
    order = np.argsort(score, kind="stable")
    score, values = score[order], values[order]
    codes, levels = pd.factorize(values, sort=values.dtype != object)  # Words, as they come along the score.
    steps = np.unique(score)
    if len(steps) < FEWEST_VALUES or len(codes) - np.bincount(codes).max() < FEWEST_VALUES:
        return False
    # Where rounding made scores equal, their rows are in no order.
    turns = [
        np.diff(np.sign(d[d != 0])) for d in (np.diff(codes[np.lexsort((s * codes, score))]) for s in (1, -1))
    ]
    if min(map(np.count_nonzero, turns)) > 2:
        return False
    if len(levels) >= FEWEST_VALUES:  # Words that never repeat are in any order that one likes.
        return values.dtype != object or 2 * len(levels) < len(values)
    # An input that outweighs all the others also splits the scores, but leaves a gap between the parts.
    gaps = np.diff(steps)
    cuts = np.searchsorted(steps, score[:-1][np.diff(codes) != 0]).clip(max=len(gaps) - 1)
    return any(gaps[at] <= 3 * np.delete(gaps[max(at - 10, 0) : at + 11], min(at, 10)).max() for at in cuts)
