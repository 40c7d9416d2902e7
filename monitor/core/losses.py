"""Losses, and the chain rule that turns Shapley values of the output into loss contributions.

Outputs are (rows, outputs) on the model's own scale; labels are (rows,). A row's contributions are

    sum over outputs of slope * shap  +  coupled

where only `slope` depends on the label, so a late label needs no model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit, logit, softmax, xlogy

from monitor.core.errors import InputError, nearest

Link = Literal["identity", "log", "logit", "softmax", "probability"]
LossName = Literal["log_loss", "brier", "squared_error", "absolute_error", "pinball", "poisson", "tweedie"]
# A forest can be certain and wrong; unclipped, that one row would make its window's loss infinite.
SMALLEST_PROBABILITY = 1e-15
SMALLEST_MEAN = 1e-9


@dataclass(frozen=True)
class Coupling:
    """The label-free part of the loss's slope between a row and each background row.

    It is `row(outputs) @ background.T`. Column 0 of `background` is all ones, so that the same
    tables also give ordinary SHAP values.
    """

    background: np.ndarray  # (background rows, lanes)
    row: Callable[[np.ndarray], np.ndarray]  # (rows,) -> (rows, lanes)

    def pairs(self, output: np.ndarray) -> np.ndarray:
        """(rows, background rows)."""
        # Not a matrix product: BLAS rounds differently for different numbers of rows.
        return np.einsum("ik,rk->ir", self.row(output), self.background)


@dataclass(frozen=True)
class Loss:
    name: LossName
    link: Link
    quantile: float = 0.5
    power: float = 1.5

    def __post_init__(self) -> None:
        if self.name not in get_args(LossName):
            raise InputError(f'Unknown loss "{self.name}". {nearest(self.name, get_args(LossName))}')
        if self.classifies != (self.name in ("log_loss", "brier")):
            kind = "a classifier" if self.classifies else "a regression model"
            raise InputError(f'The loss "{self.name}" does not fit {kind}. Choose another.')
        if not (0 < self.quantile < 1 and 1 < self.power < 2):
            raise InputError("quantile must lie between 0 and 1, and power between 1 and 2.")

    @property
    def classifies(self) -> bool:
        return self.link in ("logit", "softmax", "probability")

    @property
    def definition(self) -> tuple[str, float, float]:
        """What it is for predictions, whichever link the model has."""
        return self.name, self.quantile, self.power

    @property
    def title(self) -> str:
        return self.name.replace("_", " ")

    @property
    def headline_metrics(self) -> tuple[str, str]:
        return ("auc", "accuracy") if self.classifies else ("rmse", "mae")

    @property
    def counts_sides(self) -> bool:
        """Whether it is minimised by a quantile, so that only the sign of an error matters."""
        return self.name in ("absolute_error", "pinball")

    @property
    def pairwise(self) -> bool:
        """Whether the chain rule runs per background row, as in shap, or once from their mean."""
        return (self.name, self.link) in (("log_loss", "logit"), ("squared_error", "identity"))

    def prediction(self, output: np.ndarray) -> np.ndarray:
        return predict(self.link, output)

    def value(self, output: np.ndarray, label: np.ndarray) -> np.ndarray:
        if self.name == "log_loss" and self.link == "logit":
            return np.logaddexp(0, output[:, 0]) - label * output[:, 0]
        if self.name == "log_loss" and self.link == "softmax":
            chosen = (output * _target(label, output)).sum(axis=1)
            return np.logaddexp.reduce(output, axis=1) - chosen
        return self.of_prediction(self.prediction(output), label)

    def of_prediction(self, prediction: np.ndarray, label: np.ndarray) -> np.ndarray:
        target = _target(label, prediction)
        error = label - prediction[:, 0]
        if self.name in ("brier", "squared_error"):
            return ((prediction - target) ** 2).sum(axis=1)
        if self.name == "log_loss":
            single = prediction.shape[1] == 1
            probability = 1 - np.abs(error) if single else (prediction * target).sum(axis=1)
            return -np.log(np.maximum(probability, SMALLEST_PROBABILITY))
        if self.name == "absolute_error":
            return np.abs(error)
        if self.name == "pinball":
            return error * (self.quantile - (error < 0))
        mean, p = np.maximum(prediction[:, 0], SMALLEST_MEAN), self.power
        if self.name == "poisson":
            return 2 * (xlogy(label, label / mean) - label + mean)
        saturated = label ** (2 - p) / ((1 - p) * (2 - p))
        return 2 * (saturated - label * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p))

    def undefined(self, label: np.ndarray) -> np.ndarray:
        """Flags for labels that this loss cannot take."""
        return (label < 0) & (self.name in ("poisson", "tweedie"))

    def residual(self, output: np.ndarray, label: np.ndarray) -> np.ndarray:
        """(rows, outputs): which way the output should have moved. Zero on average if it is right."""
        error = _target(label, output) - self.prediction(output)
        if self.counts_sides:
            return (self.quantile if self.name == "pinball" else 0.5) - (error < 0)
        return error

    def base(self, background: np.ndarray, label: np.ndarray) -> np.ndarray:
        """The loss that a row's contributions start from, given the background's outputs."""
        mean = background.mean(axis=0)
        if not self.pairwise:
            return self.value(np.tile(mean, (len(label), 1)), label)
        if self.name == "log_loss":
            return np.logaddexp(0, background).mean() - label * mean[0]
        return background.var() + (label - mean[0]) ** 2

    def coupling(self, background: np.ndarray) -> Coupling:
        ones = np.ones((len(background), 1))
        if not self.pairwise:
            return Coupling(ones, lambda output: np.zeros((len(output), 1)))
        if self.name == "log_loss":
            return _softplus_coupling(background[:, 0])
        # Centred and scaled, or float32 tables would lose the answer when outputs are large.
        scale = background.std() or 1.0
        spread = (background - background.mean()) / scale
        return Coupling(np.c_[ones, spread], lambda output: np.tile([0, scale], (len(output), 1)))

    def slope(self, background: np.ndarray, output: np.ndarray, label: np.ndarray) -> np.ndarray:
        """(rows, outputs): the factor on each output's SHAP values."""
        start = background.mean(axis=0)
        if self.pairwise:
            return -label[:, None] if self.link == "logit" else output + start - 2 * label[:, None]
        step = output - start
        if output.shape[1] == 1 or (self.name, self.link) == ("log_loss", "probability"):
            # One output decides the loss, so the mean gradient is a secant.
            deciding = _target(label, output) if output.shape[1] > 1 else np.ones_like(step)
            tiny = 1e-7 * (background.std() or 1.0)
            step = np.where(np.abs(step) < tiny, tiny, step)
            rise = self.value(start + step, label) - self.base(background, label)
            return deciding * rise[:, None] / step
        points, weights = np.polynomial.legendre.leggauss(16)
        slope = np.zeros_like(step)
        for point, weight in zip((points + 1) / 2, weights / 2, strict=True):
            slope += weight * self._gradient(start + point * step, label)
        # What quadrature misses goes along the line itself, so that contributions add up exactly.
        missed = self.value(output, label) - self.base(background, label) - (slope * step).sum(1)
        return slope + step * (missed / np.maximum((step**2).sum(axis=1), 1e-12))[:, None]

    def _gradient(self, output: np.ndarray, label: np.ndarray) -> np.ndarray:
        probability = self.prediction(output)
        error = probability - _target(label, output)
        if self.name == "log_loss":
            return error
        if self.link == "probability":
            return 2 * error
        return 2 * probability * (error - (probability * error).sum(axis=1, keepdims=True))


def predict(link: Link, output: np.ndarray) -> np.ndarray:
    """Probabilities or means from outputs."""
    if link == "softmax":
        return softmax(output, axis=1)
    return expit(output) if link == "logit" else np.exp(output) if link == "log" else output


def to_output(link: Link, prediction: np.ndarray) -> np.ndarray:
    """The inverse of `predict`, kept finite for scores that were rounded to 0 or 1."""
    if link == "logit":
        return logit(np.clip(prediction, 1e-7, 1 - 1e-7))
    if link == "softmax":
        logs = np.log(np.clip(prediction, 1e-7, 1))
        return logs - logs.mean(axis=1, keepdims=True)
    return np.log(np.maximum(prediction, SMALLEST_MEAN)) if link == "log" else prediction


def normalised(prediction: np.ndarray) -> np.ndarray:
    """Several classes' scores, scaled to add up to one. One-against-all models serve them unscaled."""
    if prediction.shape[1] == 1:
        return prediction
    with np.errstate(divide="ignore", invalid="ignore"):
        return prediction / prediction.sum(axis=1, keepdims=True)


def one_hot(label: np.ndarray, classes: int) -> np.ndarray:
    return (label[:, None] == np.arange(classes)).astype(float)


def _target(label: np.ndarray, like: np.ndarray) -> np.ndarray:
    return label[:, None] if like.shape[1] == 1 else one_hot(label, like.shape[1])


def _softplus_coupling(background: np.ndarray) -> Coupling:
    """A few separable terms for the slope of softplus between two margins, by SVD on a grid."""
    from scipy.interpolate import CubicSpline  # Slow to import, and only this loss needs it.

    # Dense near zero, where the slope bends, and reaching margins that no model gives.
    grid = np.linspace(-12, 12, 241)
    margin = np.sinh(grid)[:, None]
    gap = margin - background
    near = np.abs(gap) < 1e-5
    rise = np.logaddexp(0, margin) - np.logaddexp(0, background)
    slopes = np.where(near, expit(margin - gap / 2), rise / np.where(near, 1, gap))
    mean = slopes.mean(axis=1, keepdims=True)
    # Eigenvectors of the small side's Gram matrix: the SVD at a fraction of its cost.
    centred = slopes - mean
    directions = np.linalg.eigh(centred @ centred.T)[1][:, ::-1]
    for lanes in (8, 16, 32):
        by_row = directions[:, : lanes - 1]
        by_background = centred.T @ by_row
        if np.abs(centred - by_row @ by_background.T).mean(axis=1).max() < 1e-5:
            break
    spline = CubicSpline(grid, np.c_[mean, by_row])
    return Coupling(
        np.c_[np.ones(len(background)), by_background],
        lambda output: spline(np.clip(np.arcsinh(output), grid[0], grid[-1])),
    )
