"""What is kept of a window's rows, beside its loss and metrics. A part with no `rows` is empty."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


def _array() -> Any:
    return field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True)
class Distances:
    """From the reference. The last two are NaN for categories; Wasserstein is in raw units."""

    psi: np.ndarray = _array()
    jensen_shannon: np.ndarray = _array()
    chi_square: np.ndarray = _array()
    ks: np.ndarray = _array()
    wasserstein: np.ndarray = _array()


@dataclass(frozen=True)
class InputStats:
    """By input column."""

    counts: np.ndarray = _array()  # (columns, SLOTS)
    infinite: np.ndarray = _array()
    unreadable: np.ndarray = _array()
    unseen: dict[str, list[str]] = field(default_factory=dict)  # a few new categories, by column name
    mode_fraction: np.ndarray = _array()  # of the values that are there, on the commonest one
    pairs: np.ndarray = _array()  # see `Pairs.measure`
    drift: Distances = Distances()

    @property
    def constant(self) -> np.ndarray:
        return self.mode_fraction >= 0.99


@dataclass(frozen=True)
class PredictionStats:
    drift: Distances = Distances()  # by output
    decided: np.ndarray = _array()  # weight by predicted class
    compared: int = 0  # logged predictions that were compared with the loaded model's
    mismatched: int = 0
    mismatch: str = ""  # an example


@dataclass(frozen=True)
class ShapStats:
    """By feature."""

    rows: int = 0
    mean: np.ndarray = _array()
    size: np.ndarray = _array()  # mean absolute value
    by_slot: np.ndarray = _array()  # (columns, SLOTS)
    drift: Distances = Distances()


@dataclass(frozen=True)
class LabelStats:
    """Variances are between rows."""

    confusion: np.ndarray = _array()  # (true class, predicted class)
    loss_variance: float = 0.0
    bias: np.ndarray = _array()  # mean residual, by output
    bias_variance: np.ndarray = _array()
    misfit: np.ndarray = _array()  # (columns, SLOTS)
    # The rest is of the labelled rows that were explained. This is their effective number.
    rows: float = 0
    contribution_variance: np.ndarray = _array()  # by feature
    misdirection: np.ndarray = _array()
    misdirection_variance: np.ndarray = _array()
    served_loss: float = 0.0  # of the logged predictions
    served_loss_variance: float = 0.0
    excess_loss: float = 0.0  # of the explained model over that
    excess_loss_variance: float = 0.0


@dataclass(frozen=True)
class Stats:
    inputs: InputStats = InputStats()
    predictions: PredictionStats = PredictionStats()
    shap: ShapStats = ShapStats()
    labels: LabelStats = LabelStats()
    unscored: int = 0
    duplicates: int = 0
