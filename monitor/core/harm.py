"""What its labels say of a window: the loss, each feature's share, and the signs of a fault."""

import math
from dataclasses import replace

import numpy as np

from monitor.core.explained import Explained
from monitor.core.inputs import take_rows
from monitor.core.losses import to_output
from monitor.core.misfit import errors, misfit
from monitor.core.rows import Rows
from monitor.core.series import Series
from monitor.core.window import Window

BLOCK_CELLS = 200_000
VARIANCE_ROWS = 1000


def with_loss(window: Window, rows: Rows, labelled: np.ndarray, slots: np.ndarray, series: Series) -> Window:
    baseline = series.baseline
    output, label = rows.explained.output[labelled], rows.label[labelled]
    weight = rows.weight[labelled] / rows.weight[labelled].sum()
    loss = baseline.loss.value(output, label)
    residual = baseline.loss.residual(output, label)
    mean, base = float(weight @ loss), float(weight @ baseline.base(label))
    if not np.isfinite(mean - base):
        window.notes.append("The loss is not finite.")
        return window
    bias = weight @ residual
    window.stats.update(
        loss_variance=float(weight @ (loss - mean) ** 2),
        bias=bias,
        bias_variance=weight @ (residual - bias) ** 2,
        misfit=misfit(take_rows(slots, labelled), errors(residual, output), series.profile.usual_errors),
    )
    window = replace(window, labelled=len(label), loss=mean, base_loss=base)

    judged = labelled & rows.has_shap
    if not judged.any():
        return window
    explained = rows.explained if judged.all() else rows.explained[judged]
    label, weight = rows.label[judged], rows.weight[judged] / rows.weight[judged].sum()
    logged = rows.logged[judged] if rows.logged is not None and window.stats["mismatched"] else None
    shares, variance = _shares(explained, label, weight, series, total=mean - base)
    window.stats.update(judged_rows=1 / float(weight @ weight), share_variance=variance)
    window.stats.update(_served_loss(explained, label, weight, logged, series))
    window.stats.update(_misdirection(explained, label, weight, series))
    return replace(window, contributions=shares)


def _shares(
    explained: Explained, label: np.ndarray, weight: np.ndarray, series: Series, total: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean share, adding up to `total`, and its variance between rows."""
    mean, square, with_sum = np.zeros((3, len(series.names)))
    for block in _blocks(explained):
        shares = series.baseline.shares(explained[block], label[block])
        mean += weight[block] @ shares
        square += weight[block] @ shares**2
        with_sum += (weight[block] * shares.sum(axis=1)) @ shares
    # A sample's shares miss the window's known total, and float32 loses a little too. Each feature
    # takes the part of the gap that it varies with, which also makes the estimate more precise.
    part = with_sum - mean * mean.sum()
    if not part.sum() > 0:
        part = np.abs(mean) + 1e-300
    return mean + (total - mean.sum()) * part / part.sum(), np.maximum(square - mean**2, 0)


@np.errstate(over="ignore", invalid="ignore")  # A logged prediction can be any number.
def _served_loss(
    explained: Explained, label: np.ndarray, weight: np.ndarray, logged: np.ndarray | None, series: Series
) -> dict[str, np.ndarray]:
    """Mean and variance of the served predictions' loss, and of the explained model's excess over it.

    `logged` is None when the loaded model reproduces it.
    """
    loss = series.baseline.loss
    own, served = series.baseline.own_output(explained), explained.output
    if logged is not None and not series.baseline.surrogate:
        served = np.where(np.isfinite(logged), to_output(loss.link, logged), own)
    paid = loss.value(served, label)
    both = np.array([paid, loss.value(own, label) - paid])
    mean = both @ weight
    served_loss, excess_loss = np.c_[mean, (both - mean[:, None]) ** 2 @ weight]
    return {"served_loss": served_loss, "excess_loss": excess_loss}


def _misdirection(
    explained: Explained, label: np.ndarray, weight: np.ndarray, series: Series
) -> dict[str, np.ndarray]:
    """How far each feature pushes against the residual.

    When only the population moves, residuals stay uncorrelated with every feature's SHAP values.
    When a feature loses its meaning, its push points the wrong way.
    """
    residual = series.baseline.loss.residual(explained.output, label)
    residual = residual - weight @ residual
    push, centre = np.zeros((2, *explained.shap.shape[1:]))
    for block in _blocks(explained):
        shap = explained.shap[block].astype(float)
        for output in range(residual.shape[1]):
            push[:, output] -= (weight[block] * residual[block, output]) @ shap[..., output]
            centre[:, output] += weight[block] @ shap[..., output]
    some = slice(None, None, math.ceil(len(label) / VARIANCE_ROWS))
    pushes = ((explained.shap[some] - centre) * residual[some, None]).sum(axis=2)
    unmixing = series.profile.unmixing
    return {
        "misdirection": push.sum(axis=1) @ unmixing,
        "misdirection_variance": (pushes.astype(np.float32) @ unmixing).var(axis=0, dtype=float),
    }


def _blocks(explained: Explained) -> list[slice]:
    """Of rows whose float64 copies stay in cache."""
    rows, features = explained.coupled.shape
    step = max(1, BLOCK_CELLS // features)
    return [slice(start, start + step) for start in range(0, rows, step)]
