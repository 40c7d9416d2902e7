"""Guesses a monitor's settings from its model and a sample of its logs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from monitor.config.settings import Columns
from monitor.core.attribution.readings import first_reading
from monitor.core.data.times import NO_TIME, read_times
from monitor.core.data.values import as_numbers, distinct, is_missing, name_key, spelling_key, with_names
from monitor.core.errors import InputError, listed
from monitor.core.losses import predict
from monitor.core.model import Model
from monitor.runtime.reading import tidy

# Patterns for each column's name, the surest first.
ID_NAMES = ("id", "uuid|key|(row|request|prediction)_id")
TIME_NAMES = ("timestamp|time|ts", "date|datetime|.*timestamp.*", ".*_(at|time|date|ts)|(ts|time|date)_.*")
PREDICTION_NAMES = ("score|prediction", "proba?|probability|y_?(hat|score|proba?)|(.*_)?pred.*")
LABEL_NAMES = ("label|target", "y|y_true|actual|outcome|truth|class")
DECISION_NAMES = (".*(pred|deci|output).*",)
NO_FEATURES = ("decision|(model_)?version",)
TRIED_ROWS = 200
POSITIVE_WORDS = ("yes", "y", "positive", "pos")


@dataclass(frozen=True)
class Guess:
    task: str
    id: str | None
    time: str
    time_doubt: str  # why its values cannot be read yet
    prediction: str | list[str] | None
    label: str | None
    nested: str | None  # the column that holds the features as an object
    window: str
    # These are stated only where the model does not know them.
    features: list[str] | None
    classes: list[str] | None
    positive_label: str | None


def guess(model: Model | None, log: pa.Table, label_log: pa.Table | None, label: str | None) -> Guess:
    """`label_log` is None when the labels are in the log. `label` is their column, if the user said."""
    nested = next((field.name for field in log.schema if pa.types.is_struct(field.type)), None)
    if nested and model and set(model.names or ()) & set(log[nested].type.names):
        log = tidy(log, Columns(features=nested), model.names or ())
    else:
        nested = None
    inputs = {name_key(name) for name in model.names or ()} if model else set()
    spare = [name for name in log.column_names if name_key(name) not in inputs]
    time, times, time_doubt = _find_time(log, spare)
    answers = _scored_by(model, log, spare)
    score = answers[0] if len(answers) == 1 else _named(PREDICTION_NAMES, spare)
    id_ = _named(ID_NAMES, spare)
    if id_ is None and label_log is not None:
        id_ = next((name for name in spare if name in label_log.column_names), None)
    if id_ is None:
        id_ = next((name for name in spare if name != time and _could_be_ids(log[name])), None)

    labelled = log if label_log is None else label_log
    if label and label not in labelled.column_names:
        raise InputError(f'There is no column "{label}". Found: {listed(labelled.column_names)}.')
    left = [n for n in labelled.column_names if name_key(n) not in inputs and n not in (id_, time, score)]
    left = [name for name in left if not _named((*TIME_NAMES, *NO_FEATURES), [name])]
    label = label or _named(LABEL_NAMES, left)
    if label is None and model and model.classes:
        label = _holding(model.classes, labelled, left)
    if label is None and len(left) == 1 and (inputs or label_log is not None):
        label = left[0]
    seen = sorted(value for value in distinct(labelled[label])[0] if not is_missing(value)) if label else []

    task = _task(model, log[score] if score else None, seen)
    per_class = (answers or _per_class_columns(log, spare)) if task == "multiclass" else []
    taken = (id_, time, label, score, *per_class)
    features = [name for name in spare if name not in taken and not _named(NO_FEATURES, [name])]
    unknown = task != "regression" and not _knows_classes(model, seen)
    return Guess(
        task=task,
        id=id_,
        time=time,
        time_doubt=time_doubt,
        prediction=(per_class or None) if task == "multiclass" else score,
        label=label,
        nested=nested,
        window=_window(times),
        features=None if inputs else features,
        classes=seen if unknown and task == "multiclass" else None,
        positive_label=_positive(seen) if unknown and task == "binary" else None,
    )


def _named(patterns: Sequence[str], names: Sequence[str]) -> str | None:
    return next((name for p in patterns for name in names if re.fullmatch(p, name_key(name))), None)


def _find_time(log: pa.Table, spare: Sequence[str]) -> tuple[str, np.ndarray, str]:
    """The column, its readable times, and why there are none if that is so."""
    named = _named(TIME_NAMES, spare) or _named(TIME_NAMES, log.column_names)
    texts = [name for name in spare if as_numbers(log[name][:100])[1].any()]
    for name in filter(None, [named, *texts]):
        try:
            times = read_times(log[name], ZoneInfo("UTC"))[0]
        except InputError as error:
            return name, np.zeros(0), " ".join(str(error).split())
        if np.mean(times != NO_TIME) > 0.5:
            return name, times[times != NO_TIME], ""
    raise InputError(
        f"No column holds times. Found: {listed(log.column_names)}. Log when each row was scored."
    )


def _scored_by(model: Model | None, log: pa.Table, spare: Sequence[str]) -> list[str]:
    """The columns that hold the model's own answers, in the order of its outputs; or none."""
    if model is None or model.names is None:
        return []
    rows = log[:TRIED_ROWS]
    try:
        features = model.features(log, [], {}, "")
        named = with_names(rows, [f.name for f in features])
        answers = predict(model.link, first_reading(model, features, named, "").output(named))
    except ValueError:  # `monitor check` will say why.
        return []
    # A very good classifier is close to its labels too, but those take only two values.
    columns = {name: values for name in spare if len(np.unique(values := as_numbers(rows[name])[0])) > 2}
    found = []
    for answer in answers.T:
        gaps = {name: np.quantile(np.abs(values - answer), 0.9) for name, values in columns.items()}
        near = [name for name in gaps if gaps[name] < 0.02 * answer.std()]
        if not near:
            return []
        found.append(min(near, key=gaps.__getitem__))
    return found


def _could_be_ids(column: pa.ChunkedArray) -> bool:
    """Distinct in every row, and no measurement."""
    values = distinct(column)[0]
    numbers = as_numbers(column)[0]
    counts_up = np.isnan(numbers).all() or (np.diff(numbers) >= 1).all()
    return len(values) == len(column) >= TRIED_ROWS and bool(counts_up)


def _holding(classes: Sequence[object], log: pa.Table, names: Sequence[str]) -> str | None:
    """The one column whose values are the model's classes, and which is not the decision."""
    known = set(map(spelling_key, classes))

    def fits(name: str) -> bool:
        values = {spelling_key(value) for value in distinct(log[name])[0] if not is_missing(value)}
        return len(values) > 1 and values <= known and not _named(DECISION_NAMES, [name])

    fitting = [name for name in names if fits(name)]
    # Any flag holds 0 and 1.
    return fitting[0] if len(fitting) == 1 and known != {0, 1} else None


def _task(model: Model | None, scores: pa.ChunkedArray | None, seen: Sequence[str]) -> str:
    if model and (model.form is not None or model.classes):
        return model.task
    if len(seen) == 2:
        return "binary"
    if any(isinstance(spelling_key(value), str) for value in seen):
        return "multiclass"
    if seen or scores is None:
        return "regression"
    numbers = as_numbers(scores)[0]
    return "binary" if np.nanmin(numbers) >= 0 and np.nanmax(numbers) <= 1 else "regression"


def _per_class_columns(log: pa.Table, spare: Sequence[str]) -> list[str]:
    named = [name for name in spare if re.match(r"(?i)p_|prob|score|pred", name)]
    numeric = [name for name in named if not as_numbers(log[name])[1].any()]
    return numeric if len(numeric) > 2 else []


def _knows_classes(model: Model | None, seen: Sequence[str]) -> bool:
    classes = model.classes if model and model.classes else range(max(len(seen), 2))
    return set(map(spelling_key, seen)) <= set(map(spelling_key, classes))


def _positive(seen: Sequence[str]) -> str:
    return next((value for value in seen if value.lower() in POSITIVE_WORDS), seen[-1])


def _window(times: np.ndarray) -> str:
    hours = (np.ptp(times) / 3.6e9 if len(times) else 0) + 1
    per_hour = len(times) / hours
    if per_hour >= 500 and hours > 3:
        return "1h"
    return "1d" if 24 * per_hour >= 50 else "7d"
