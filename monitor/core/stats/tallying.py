"""What goes into a window's tally."""

import numpy as np

from monitor.core.stats.bins import MISSING, NOVEL
from monitor.core.stats.metrics import calibration_gaps, judged_classes
from monitor.core.stats.tally import Part, Tally, sparse
from monitor.core.stats.window_stats import Stats

MOST_LOG_ODDS = 10


def of_stats(stats: Stats, loss: float | None, weight: float, label_weight: float) -> Tally:
    inputs = stats.inputs
    novel = np.maximum(inputs.counts[:, NOVEL] - inputs.infinite, 0)
    flaws = [inputs.counts[:, MISSING] - inputs.unreadable, novel, inputs.unreadable, inputs.infinite]
    parts: dict[Part, np.ndarray] = {
        "decided": stats.predictions.decided,
        "confusion": stats.labels.confusion,
        "loss_squares": np.array([label_weight * (stats.labels.loss_variance + (loss or 0) ** 2)]),
        "flaws": np.transpose(flaws),
        "faulty_rows": np.array([stats.duplicates, stats.unscored]),
    }
    return sparse(parts, weight, label_weight)


def score_bins(classes: int) -> int:
    """Of equal width in log-odds. Ties within one move AUC by about 0.0001."""
    return 1000 if classes == 2 else max(1500 // classes, 100)


def of_scores(proba: np.ndarray, truth: np.ndarray) -> Tally:
    """From (rows, classes) probabilities and weights: each class against the rest."""
    classes, weight = proba.shape[1], truth.sum(axis=1)
    bins = score_bins(classes)
    scores, gaps = np.zeros((classes, 2, bins)), np.zeros((classes, 10))
    for k in judged_classes(np.ones(classes)):
        chance = proba[:, k].clip(1e-9, 1 - 1e-9)
        place = (np.log(chance / (1 - chance)) / MOST_LOG_ODDS + 1) / 2 * bins
        place = place.clip(0, bins - 1).astype(int)
        scores[k] = np.bincount(place, truth[:, k], bins), np.bincount(place, weight - truth[:, k], bins)
        gaps[k] = calibration_gaps(proba[:, k], truth[:, k], weight)
    return sparse({"scores": scores, "calibration": gaps})


def of_labels(label: np.ndarray, weight: np.ndarray) -> Tally:
    return sparse({"labels": np.array([weight.sum(), weight @ label, weight @ label**2])})
