"""What labels to expect, given a model's predictions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from monitor.core.losses import one_hot, to_output
from monitor.core.stats.metrics import per_class

MIN_LABELS = 100
# Degrees of freedom of a regression's errors. One wild label must not decide anything.
TAIL = 4


@dataclass(frozen=True)
class Calibration:
    """A line for each output: on the log-odds (Platt scaling), or on a regression's prediction."""

    classifies: bool
    slope: np.ndarray
    intercept: np.ndarray
    scale: float = 1.0  # of a regression's errors

    def apply(self, prediction: np.ndarray) -> np.ndarray:
        if not self.classifies:
            return prediction * self.slope + self.intercept
        chance = expit(to_output("logit", prediction) * self.slope + self.intercept)
        return chance if chance.shape[1] == 1 else chance / chance.sum(axis=1, keepdims=True)

    def log_likelihood(self, prediction: np.ndarray, label: np.ndarray) -> np.ndarray:
        expected = self.apply(prediction)
        if self.classifies:
            return np.log(per_class(expected)[np.arange(len(label)), label.astype(int)] + 1e-6)
        error = (label - expected[:, 0]) / self.scale
        return -np.log(self.scale) - (TAIL + 1) / 2 * np.log1p(error**2 / TAIL)

    def centred(self, prediction: np.ndarray, label: np.ndarray) -> "Calibration":
        """With the intercept that gives these labels' mean. Base rates move without any fault."""
        line, outputs = self, prediction.shape[1]
        if not self.classifies:
            return replace(self, intercept=self.intercept + np.mean(label - self.apply(prediction)[:, 0]))
        actual = (label[:, None] if outputs == 1 else one_hot(label, outputs)).mean(axis=0)
        for _ in range(4):
            step = to_output("logit", actual) - to_output("logit", line.apply(prediction).mean(axis=0))
            line = replace(line, intercept=line.intercept + step / (1 if outputs == 1 else 1.5))
        return line


def fit_calibration(classifies: bool, prediction: np.ndarray, label: np.ndarray) -> Calibration:
    """With too few labels, the predictions are taken at their word."""
    outputs = prediction.shape[1]
    if len(label) < MIN_LABELS:
        scale = np.abs(label - prediction[:, 0]).mean() if len(label) else 0
        return Calibration(classifies, np.ones(outputs), np.zeros(outputs), float(scale) or 1.0)
    if classifies:
        classes = [1] if outputs == 1 else range(outputs)
        lines = [
            _platt(x, label == k) for x, k in zip(to_output("logit", prediction).T, classes, strict=True)
        ]
        return Calibration(True, *np.transpose(lines))
    centred = prediction[:, 0] - prediction.mean()
    slope = centred @ label / (centred @ centred or 1)
    error = label - label.mean() - slope * centred
    # For Student's t with four degrees of freedom, the mean absolute error is the scale.
    scale = float(np.abs(error).mean()) or 1e-9
    return Calibration(False, np.array([slope]), np.array([label.mean() - slope * prediction.mean()]), scale)


def _platt(odds: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Damped Newton steps, with a weak pull towards leaving the scores as they are."""
    design = np.c_[odds, np.ones(len(odds))]
    unchanged = np.array([1.0, 0.0])
    fit = unchanged
    for _ in range(30):
        chance = expit(design @ fit)
        curvature = (design.T * (chance * (1 - chance))) @ design + np.eye(2)
        step = np.linalg.solve(curvature, design.T @ (outcome - chance) - (fit - unchanged))
        fit = fit + step / max(1.0, 4 * np.abs(step[0]), np.abs(step[1]))
    return fit
