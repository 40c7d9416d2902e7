"""Guesses which columns of a log hold the model's score, and the class that each stands for."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa

from monitor.core.attribution.readings import first_reading
from monitor.core.data.paths import decoded
from monitor.core.data.tables import holds_lists, logged_predictions
from monitor.core.data.values import as_numbers, spelling_key, with_names
from monitor.core.losses import predict
from monitor.core.model import Model
from monitor.onboarding.names import OUTPUT_NAMES, PREDICTION_NAMES, all_named, classes_named
from monitor.onboarding.outputs import best_order, is_probability, summing_to_one

TRIED_ROWS = 200
# A copy of the model that is out of date, or is misread, still goes this closely with the one that served.
RESEMBLANCE = 0.5


def answers_of(model: Model | None, log: pa.Table, inputs: Sequence[str]) -> np.ndarray | None:
    """The model's own, for the first rows."""
    if model is None:
        return None
    try:
        features = model.features(log, inputs, {}, "")
        rows = with_names(log[:TRIED_ROWS], [feature.name for feature in features])
        return predict(model.link, first_reading(model, features, rows, "").output(rows))
    except ValueError:  # `monitor check` will say why.
        return None


def scores_of(log: pa.Table, columns: Sequence[str]) -> np.ndarray:
    """(rows, outputs). Of two classes, only the second."""
    first = next(map(decoded, filter(None, log[columns[0]][:TRIED_ROWS].to_pylist())), None)
    width = len(first) if isinstance(first, list) else len(columns)
    return logged_predictions(log, columns, width if width > 2 else 1)


def find_scores(
    log: pa.Table, spare: Sequence[str], answers: np.ndarray | None, task: str | None, seen: Sequence[str]
) -> list[str]:
    """One column, or one for each class. `task` is None if only the scores can tell it."""
    values = {name: scores_of(log, [name]) for name in spare}
    # A very good classifier is close to its labels and its decisions too, but those take only two values.
    varied = {name: one for name, one in values.items() if len(np.unique(one[np.isfinite(one)])) > 2}
    if answers is not None and (equal := _equal_to(answers, varied)):
        return equal
    by_name = all_named(PREDICTION_NAMES, list(varied))
    if task != "regression":
        of_classes = [
            name for name, one in zip(varied, classes_named(list(varied), seen), strict=True) if one
        ]
        likely = {
            *by_name,
            *all_named((*OUTPUT_NAMES, r"(p|score|class)(_.*|\d+)"), list(varied)),
            *of_classes,
        }
        single = [name for name in varied if name in likely and not holds_lists(log[name])]
        # Not by all the names at once, since a `score` beside them may be a copy of one.
        group = summing_to_one(log, [name for name in single if name not in by_name[:1]])
        group = group or summing_to_one(log, single)
        probabilities = [name for name in (*by_name, *single) if is_probability(varied[name])]
        if task == "multiclass":
            return group or [name for name in probabilities if varied[name].shape[1] > 2][:1]
        if len(group) > 2 or (group and probabilities[0] in group):
            return group
        by_name = probabilities + by_name
    return by_name[:1] or _resembling(answers, varied, task)


def _equal_to(answers: np.ndarray, columns: dict[str, np.ndarray]) -> list[str]:
    def nearest(wanted: np.ndarray) -> str | None:
        gaps = {
            name: np.quantile(np.nan_to_num(np.abs(values[: len(wanted)] - wanted), nan=1e300), 0.8)
            for name, values in columns.items()
            if values.shape[1] == wanted.shape[1]
        }
        return min(
            (name for name in gaps if gaps[name] < 0.02 * wanted.std() + 0.005 * is_probability(wanted)),
            key=gaps.__getitem__,
            default=None,
        )

    if whole := nearest(answers):
        return [whole]
    each = [nearest(answer[:, None]) for answer in answers.T]
    return [name for name in each if name] if all(each) else []


def _resembling(answers: np.ndarray | None, columns: dict[str, np.ndarray], task: str | None) -> list[str]:
    """With a name that says nothing, it must be on the model's scale and go with its answers."""
    if answers is None or answers.shape[1] > 1:
        return []
    strength = {}
    for name, values in columns.items():
        ours, theirs = answers[:, 0], values[: len(answers), 0]
        known = np.isfinite(ours + theirs)
        if known.sum() > 2 and ours[known].std() and theirs[known].std():
            near = np.abs(ours - theirs)[known].mean() < ours[known].std()
            if near if task == "regression" else is_probability(theirs):
                strength[name] = abs(np.corrcoef(ours[known], theirs[known])[0, 1])
    return sorted((name for name in strength if strength[name] > RESEMBLANCE), key=strength.__getitem__)[-1:]


def classes_of(
    log: pa.Table, columns: Sequence[str], seen: Sequence[str], label: pa.Array | None
) -> list[str]:
    """For each of the scores: by the columns' names, or else by the `label` of the log's rows."""
    scores = (
        scores_of(log, columns) if len(columns) == 1 else np.c_[*(as_numbers(log[n])[0] for n in columns)]
    )
    if len(columns) > 1:
        found = classes_named(columns, seen)
        if sorted(filter(None, found)) == sorted(seen):  # A rare class may have no label yet.
            return [name or stem for name, stem in zip(found, _stems(columns), strict=True)]
    in_order = sorted(seen, key=lambda name: (isinstance(key := spelling_key(name), str), key))
    if label is None or len(seen) != scores.shape[1]:
        return in_order
    codes = np.array([in_order.index(name) if name in seen else -1 for name in label.to_pylist()])
    known = (codes >= 0) & np.isfinite(scores).all(axis=1)
    order, z = best_order(scores[known], codes[known]) if known.any() else ((), 0)
    return [in_order[code] for code in order] if z > 2 else in_order


def _stems(columns: Sequence[str]) -> list[str]:
    """
    >>> _stems(["prob_mild", "prob_medium"]), _stems(["p0", "p1"]), _stems(["a_proba", "b_proba"])
    (['mild', 'medium'], ['0', '1'], ['a', 'b'])
    """
    parts = [re.split(r"([_. ]|(?<=[a-zA-Z])(?=\d))", name) for name in columns]
    start, end = (_shared_length(ways) for ways in (parts, [part[::-1] for part in parts]))
    return ["".join(part[start : len(part) - end]).strip('"') for part in parts]


def _shared_length(parts: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda alike: len(set(alike)) == 1, zip(*parts, strict=False))))
