"""Signs, in a monitor's first rows, that its settings are valid and yet would give wrong figures."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy.stats import mannwhitneyu

from monitor.config.settings import MonitorSettings
from monitor.core.data.tables import LABEL
from monitor.core.errors import listed
from monitor.core.stats.metrics import per_class
from monitor.core.stats.rows import Rows
from monitor.core.stats.series import Series
from monitor.onboarding.names import OUTPUT_NAMES, all_named, classes_named
from monitor.onboarding.outputs import ROUNDING, best_order, follows_from, is_other_score, why_no_feature

# A z-score, and a probability, that chance does not reach.
SURE_Z, NO_CHANCE = 4, 1e-4


def faults(settings: MonitorSettings, series: Series, rows: Rows, labels: pa.Table | None) -> Iterator[str]:
    """`labels` is a sample of their own source, if they have one."""
    rows = rows[rows.scored]
    if not len(rows):
        return
    served = series.baseline.loss.prediction(rows.explained.output)
    if settings.model is None:
        yield from _of_features(settings, series, rows, served)
    if series.baseline.loss.classifies:
        label = rows.label if labels is None else series.labels.encode(labels[LABEL])[0]
        found = _of_scores(settings, rows) or _of_classes_listed(settings, series, rows, served, label)
        yield from filter(None, [found or _of_order(settings, series, rows, served)])


def _of_features(settings: MonitorSettings, series: Series, rows: Rows, served: np.ndarray) -> Iterator[str]:
    """With no model, whatever is not named otherwise is taken for one."""
    names = [feature.name for feature in series.features if feature.name in rows.table.column_names]
    for name in names:
        if reason := why_no_feature(rows.table[name]):
            yield (
                f'"{name}" is taken for one feature, but it {reason}. If it holds the features, set '
                "columns.features to it. Otherwise list the model's inputs under `features`."
            )
    outputs = [] if settings.features else all_named(OUTPUT_NAMES[:2], names)
    for name in names if len(names) > 1 else ():
        column = rows.table[name]
        if follows_from(served, column) or (not settings.features and is_other_score(name, served, column)):
            outputs.append(name)
    if outputs:
        yield (
            f"outputs of the model are taken for its features, and would hide the real ones: "
            f"{listed(dict.fromkeys(outputs))}. List only its inputs under `features`."
        )


def _of_scores(settings: MonitorSettings, rows: Rows) -> str | None:
    """A model's logged scores are compared with its own instead."""
    if settings.model or rows.logged is None:
        return None
    names, cure = listed(settings.columns.predictions), "Set columns.prediction to the probability"
    if not (rows.logged % 1).any():
        return f"{names} holds decisions, which have no loss to split. {cure}."
    if rows.logged.shape[1] > 1 and np.median(np.abs(rows.logged.sum(axis=1) - 1)) > ROUNDING:
        return f"{names} do not add up to 1. {cure} of each class, and no more."
    return None


def _of_classes_listed(
    settings: MonitorSettings, series: Series, rows: Rows, served: np.ndarray, label: np.ndarray
) -> str | None:
    """The model expects a class that no label has, and rows between the labelled ones have no label."""
    label, times = label[~np.isnan(label)].astype(int), rows.time[rows.has_label]
    among = (rows.time >= times.min()) & (rows.time <= times.max()) if len(times) > 1 else rows.scored
    if settings.label_default is not None or rows.has_label[among].all():
        return None
    expected = per_class(served).mean(axis=0)
    absent = np.bincount(label, minlength=len(expected)) == 0
    if (1 - expected[absent].sum()) ** len(label) > NO_CHANCE:
        return None
    code = int(np.argmax(expected * absent))
    name = series.labels.name(code) or code  # Beside a `positive_label`, the other class has no name.
    return (
        f"none of {len(label):,} labels is {name}, so every metric would be of the other rows alone. "
        f"If a row with no label is one, set `label_default` to {name}, and `label_deadline` to how long "
        "labels take."
    )


def _of_order(settings: MonitorSettings, series: Series, rows: Rows, served: np.ndarray) -> str | None:
    classes = [name or "any other" for name in series.labels.classes or ()]
    by_name = [name or "" for name in classes_named(settings.columns.predictions, classes)]
    if settings.model is None and by_name != classes and sorted(by_name) == sorted(classes):
        return (
            f"columns.prediction is in the order {listed(by_name)}, but the classes are {listed(classes)}. "
            "Set `classes` in that order."
        )
    proba, label = per_class(served[rows.has_label]), rows.label[rows.has_label].astype(int)
    if len(np.unique(label)) < 2:
        return None
    if len(classes) == 2:
        # By ranks, since a model that was trained with class weights is far from calibrated.
        if mannwhitneyu(proba[label == 1, 1], proba[label == 0, 1], alternative="less").pvalue > NO_CHANCE:
            return None
        return (
            f'rows labelled "{classes[1]}" have the lower scores, so the score is that of "{classes[0]}", or '
            "the labels are the wrong way round. Set positive_label, or with a model `classes` in its order."
        )
    even = proba / proba.mean(axis=0).clip(1e-9)  # For the same reason.
    order, z = best_order(even / even.sum(axis=1, keepdims=True), label)
    if z < SURE_Z:
        return None
    return (
        f"the scores fit the labels far better in the order {listed(classes[at] for at in order)} than in "
        f"{listed(classes)}. Set `classes` in the order of the scores."
    )
