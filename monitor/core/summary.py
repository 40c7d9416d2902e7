"""Everything that is kept of a window's rows.

`stats`, by input column: `counts` (by slot), `infinite`, `unreadable`, `commonest`, `pairs`,
`input_drift`, `shap_by_slot`. By feature: `shap_mean`, `shap_size`, `shap_drift`. Of the whole:
`prediction_drift`, `decided`, `unscored`, `compared`, `mismatched`, `mismatch` (an example). With labels:
`judged_rows`, `bias`, `confusion`, `served_loss`, `excess_loss`, by feature `misdirection`, and by column
`misfit`. A name that ends in `_variance` is the variance between rows of the loss, the bias, a share or a
misdirection.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from monitor.core import distances
from monitor.core.bins import SLOTS, count_slots
from monitor.core.blocks import show
from monitor.core.harm import with_loss
from monitor.core.metrics import (
    METRICS,
    class_weights,
    classifier_metrics,
    confusion,
    per_class,
    regression_metrics,
)
from monitor.core.rows import Rows
from monitor.core.series import Series, one_number
from monitor.core.values import distinct
from monitor.core.window import MIN_ROWS, Window, more_than_a_few

MAX_GROUPS = 30


def summarise(
    rows: Rows,
    series: Series,
    start: datetime,
    end: datetime,
    threshold: float,
    group_columns: Sequence[str] = (),
) -> Window:
    slots = series.profile.bins.assign(rows.inputs)
    stats = _input_stats(rows, series, slots)
    window = Window(start, end, len(rows), metrics=dict.fromkeys(METRICS), stats=stats)
    if len(rows) < MIN_ROWS:
        window.notes.append(f"Too small to judge: under {MIN_ROWS} rows.")
    if stats["unscored"]:
        window.notes.append(f"The model could not score {stats['unscored']} rows.")
    scored = rows.scored & (rows.weight > 0)
    if not scored.any():
        return window

    own = series.baseline.loss.prediction(rows.explained.output)
    served = own if rows.logged is None else np.where(np.isfinite(rows.logged), rows.logged, own)
    stats |= _agreement(rows, own, series) | _shap_stats(rows, series, slots)
    _add_predictions(window, series, served[scored], rows.weight[scored], threshold)

    labelled = rows.has_label & scored
    if labelled.any():
        _add_metrics(window, series, served[labelled], rows.label[labelled], rows.weight[labelled], threshold)
        window = with_loss(window, rows, labelled, slots, series)
    else:
        window.notes.append("No labels yet.")
    if more_than_a_few(unusable := int(rows.bad_label.sum()), unusable + window.labelled):
        # Often one whole class, spelt another way. The rest would make every feature look broken.
        window.notes.append(f"Not judged: {unusable:,} labels are unusable.")
        stats["judged_rows"] = 0

    for column in group_columns:
        if column in rows.table.column_names:
            window.groups[column] = {
                value: summarise(rows[members], series, start, end, threshold)
                for value, members in _largest_groups(rows, column)
            }
    return window


def _input_stats(rows: Rows, series: Series, slots: np.ndarray) -> dict[str, Any]:
    profile, counts = series.profile, count_slots(slots)
    ordered = distances.sorted_columns(rows.inputs.matrix)
    drift = distances.of_numbers(ordered, profile.inputs)
    drift[:, :3] = distances.of_counts(counts, profile.counts)
    drift[[feature.levels is not None for feature in series.features], 3:] = np.nan
    return {
        "counts": counts.astype(np.int32),
        "unscored": int(np.count_nonzero(~rows.scored)),
        "infinite": np.isinf(ordered).sum(axis=1),
        "unreadable": rows.inputs.unreadable,
        "unseen": {series.features[i].name: names[:5] for i, names in rows.inputs.unseen.items()},
        "commonest": distances.commonest(ordered),
        "pairs": profile.pairs.measure(slots).astype(np.float32),
        "input_drift": drift.astype(np.float32),
    }


def _agreement(rows: Rows, own: np.ndarray, series: Series) -> dict[str, Any]:
    """How many logged predictions the loaded model fails to reproduce, allowing for rounding."""
    if rows.logged is None:
        return {"compared": 0, "mismatched": 0}
    loss = series.baseline.loss
    spread = loss.prediction(series.baseline.background).std()
    tolerance = 0.006 if loss.classifies else 0.01 * spread + 1e-6 * np.abs(own)
    gap = np.abs(rows.logged - own)
    compared = np.isfinite(gap).all(axis=1)
    differing = gap > tolerance
    stats: dict[str, Any] = {"compared": int(compared.sum()), "mismatched": int(differing.any(axis=1).sum())}
    if differing.any():
        first = np.unravel_index(differing.argmax(), differing.shape)
        stats["mismatch"] = f"{show(rows.logged[first])} was logged where it gives {show(own[first])}"
    return stats


def _shap_stats(rows: Rows, series: Series, slots: np.ndarray) -> dict[str, Any]:
    explained = rows.has_shap
    if not explained.any():
        return {}
    shap = one_number(rows.explained.shap)
    if not explained.all():
        shap, slots = shap[explained], slots[explained]
    by_slot = [
        np.bincount(column, shap[:, feature], SLOTS)
        for column, feature in zip(slots.T, series.feature_of_column, strict=True)
    ]
    ordered = distances.sorted_columns(shap)
    with np.errstate(invalid="ignore"):
        means = np.array(by_slot) / count_slots(slots)
    return {
        "shap_mean": ordered.mean(axis=1, dtype=float),
        "shap_size": np.abs(ordered).mean(axis=1, dtype=float),
        "shap_by_slot": means.astype(np.float32),
        "shap_drift": distances.of_numbers(ordered, series.profile.shap).astype(np.float32),
    }


def _add_predictions(
    window: Window, series: Series, served: np.ndarray, weight: np.ndarray, threshold: float
) -> None:
    """What the predictions say before any label comes."""
    loss, profile, stats = series.baseline.loss, series.profile, window.stats
    stats["prediction_drift"] = distances.of_numbers(distances.sorted_columns(served), profile.predictions)
    expected = profile.expectation.metrics(loss, served, weight, stats["counts"], threshold)
    window.metrics.update({f"expected_{name}": value for name, value in expected.items()})
    if loss.classifies:
        stats["decided"] = confusion(per_class(served), weight[:, None], threshold)[0]


def _add_metrics(
    window: Window,
    series: Series,
    served: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    threshold: float,
) -> None:
    if served.shape[1] == 1:
        window.metrics.update(regression_metrics(served[:, 0], label, weight))
    if series.baseline.loss.classifies:
        chance = per_class(served)
        truth = class_weights(label, weight, chance.shape[1])
        window.stats["confusion"] = confusion(chance, truth, threshold)
        window.metrics.update(classifier_metrics(chance, truth, threshold))
    if np.ptp(label) == 0:
        window.notes.append("All labels are the same, so AUC, R2 and their like are undefined.")


def _largest_groups(rows: Rows, column: str) -> list[tuple[str, np.ndarray]]:
    values, positions = distinct(rows.table[column])
    sizes = np.bincount(positions[positions >= 0], minlength=len(values))
    largest = sorted(range(len(values)), key=lambda at: (-sizes[at], values[at]))[:MAX_GROUPS]
    return [(values[at], positions == at) for at in largest if values[at]]
