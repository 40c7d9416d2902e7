"""Everything that is kept of a window's rows.

`stats`, by input column: `counts` (by slot), `infinite`, `unreadable`, `commonest`, `pairs`,
`input_drift`, `shap_by_slot`. By feature: `shap_mean`, `shap_size`, `shap_drift`. Of the whole:
`prediction_drift`, `decided`, `unscored`, `compared`, `mismatched`. With labels: `judged_rows`,
`loss_variance`, `bias`, `confusion`, and by feature `share_variance` and `misdirection`; a name
ending in `_variance` is the variance between rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from monitor.core import distances
from monitor.core.bins import SLOTS, count_slots
from monitor.core.metrics import (
    METRICS,
    Metrics,
    class_weights,
    classifier_metrics,
    confusion,
    per_class,
    regression_metrics,
)
from monitor.core.rows import Rows
from monitor.core.series import Series, one_number
from monitor.core.values import distinct
from monitor.core.window import MIN_ROWS, Window

MAX_GROUPS = 30
BLOCK_CELLS = 200_000
VARIANCE_ROWS = 1000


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
    scored = rows.scored & (rows.weight > 0)
    stats["unscored"] = int(np.count_nonzero(~rows.scored))
    if len(rows) < MIN_ROWS:
        window.notes.append(f"Too small to judge: under {MIN_ROWS} rows.")
    if stats["unscored"]:
        window.notes.append(f"The model could not score {stats['unscored']} rows.")
    if not scored.any():
        return window
    loss = series.baseline.loss
    own = loss.prediction(rows.explained.output)
    served = own if rows.logged is None else np.where(np.isfinite(rows.logged), rows.logged, own)
    stats |= _agreement(rows, own, series) | _shap_stats(rows, series, slots)
    stats["prediction_drift"] = distances.of_numbers(
        distances.sorted_columns(served[scored]), series.profile.predictions
    )
    expected = series.profile.expectation.metrics(
        loss, served[scored], rows.weight[scored], stats["counts"], threshold
    )
    window.metrics.update({f"expected_{name}": value for name, value in expected.items()})
    if loss.classifies:
        stats["decided"] = confusion(per_class(served[scored]), rows.weight[scored, None], threshold)[0]
    if (labelled := rows.has_label & scored).any():
        window.metrics.update(_metrics(rows, labelled, served, series, threshold, stats))
        if np.ptp(rows.label[labelled]) == 0:
            window.notes.append("All labels are the same, so AUC, R2 and their like are undefined.")
        window = _with_loss(window, rows, labelled, series)
    else:
        window.notes.append("No labels yet.")
    groups = {
        column: {
            value: summarise(rows[members], series, start, end, threshold)
            for value, members in _largest_groups(rows, column)
        }
        for column in group_columns
        if column in rows.table.column_names
    }
    return replace(window, groups=groups)


def _input_stats(rows: Rows, series: Series, slots: np.ndarray) -> dict[str, Any]:
    profile, counts = series.profile, count_slots(slots)
    ordered = distances.sorted_columns(rows.inputs.matrix)
    drift = distances.of_numbers(ordered, profile.inputs)
    drift[:, :3] = distances.of_counts(counts, profile.counts)
    drift[[feature.levels is not None for feature in series.features], 3:] = np.nan
    return {
        "counts": counts.astype(np.int32),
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
    return {"compared": int(compared.sum()), "mismatched": int((gap > tolerance).any(axis=1).sum())}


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


def _metrics(
    rows: Rows,
    labelled: np.ndarray,
    served: np.ndarray,
    series: Series,
    threshold: float,
    stats: dict[str, Any],
) -> Metrics:
    served, label, weight = served[labelled], rows.label[labelled], rows.weight[labelled]
    if not series.baseline.loss.classifies:
        return regression_metrics(served[:, 0], label, weight)
    chance = per_class(served)
    truth = class_weights(label, weight, chance.shape[1])
    stats["confusion"] = confusion(chance, truth, threshold)
    errors = regression_metrics(served[:, 0], label, weight) if served.shape[1] == 1 else {}
    return errors | classifier_metrics(chance, truth, threshold)


def _with_loss(window: Window, rows: Rows, labelled: np.ndarray, series: Series) -> Window:
    baseline, label = series.baseline, rows.label[labelled]
    output, share = rows.explained.output[labelled], _shares_of(rows.weight[labelled])
    loss, residual = baseline.loss.value(output, label), baseline.loss.residual(output, label)
    mean, base, bias = float(share @ loss), float(share @ baseline.base(label)), share @ residual
    if not np.isfinite(mean - base):
        window.notes.append("The loss is not finite.")
        return window
    window.stats.update(
        loss_variance=float(share @ (loss - mean) ** 2),
        bias=bias,
        bias_variance=share @ (residual - bias) ** 2,
    )
    window = replace(window, labelled=len(label), loss=mean, base_loss=base)
    judged = labelled & rows.has_shap
    if not judged.any():
        return window
    contributions, stats = _harm(rows, judged, series)
    window.stats.update(stats)
    # A sample's shares miss the window's known total, and float32 loses a little too. Each feature
    # takes the part of the gap that it varies with, which also makes the estimate more precise.
    part = window.stats.pop("with_total")
    part = part if part.sum() > 0 else np.abs(contributions) + 1e-300
    gap = mean - base - contributions.sum()
    return replace(window, contributions=contributions + gap * part / part.sum())


def _harm(rows: Rows, judged: np.ndarray, series: Series) -> tuple[np.ndarray, dict[str, Any]]:
    """Mean shares of the loss, and *misdirection*: how far each feature pushes against the residual.

    When only the population moves, residuals stay uncorrelated with every feature's SHAP values.
    When a feature loses its meaning, its push points the wrong way.
    """
    explained = rows.explained if judged.all() else rows.explained[judged]
    label, share = rows.label[judged], _shares_of(rows.weight[judged])
    residual = series.baseline.loss.residual(explained.output, label)
    residual = residual - share @ residual
    features, unmixing = len(series.names), series.profile.unmixing
    mean, square, with_total, push, centre = np.zeros((5, features, residual.shape[1]))
    step = max(1, BLOCK_CELLS // features)
    for block in (slice(at, at + step) for at in range(0, len(label), step)):
        shares = series.baseline.shares(explained[block], label[block])
        shap, own = explained.shap[block].astype(float), share[block]
        mean[:, 0] += own @ shares
        square[:, 0] += own @ shares**2
        with_total[:, 0] += (own * shares.sum(axis=1)) @ shares
        for output in range(residual.shape[1]):
            push[:, output] -= (own * residual[block, output]) @ shap[..., output]
            centre[:, output] += own @ shap[..., output]
    some = slice(None, None, -(-len(label) // VARIANCE_ROWS))
    pushes = ((explained.shap[some] - centre) * residual[some, None]).sum(axis=2)
    shares = mean[:, 0]
    return shares, {
        "judged_rows": 1 / float(share @ share),
        "share_variance": np.maximum(square[:, 0] - shares**2, 0),
        "with_total": with_total[:, 0] - shares * shares.sum(),
        "misdirection": push.sum(axis=1) @ unmixing,
        "misdirection_variance": (pushes.astype(np.float32) @ unmixing).var(axis=0, dtype=float),
    }


def _shares_of(weight: np.ndarray) -> np.ndarray:
    return weight / weight.sum()


def _largest_groups(rows: Rows, column: str) -> list[tuple[str, np.ndarray]]:
    values, positions = distinct(rows.table[column])
    sizes = np.bincount(positions[positions >= 0], minlength=len(values))
    largest = sorted(range(len(values)), key=lambda at: (-sizes[at], values[at]))[:MAX_GROUPS]
    return [(values[at], positions == at) for at in largest if values[at]]
