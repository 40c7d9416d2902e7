"""What a fault costs: the loss as served, less the loss with the fault undone."""

from collections.abc import Callable

import numpy as np

from monitor.core.detection.investigation import Account
from monitor.core.detection.rescoring import Case
from monitor.core.detection.state import Gap, Price
from monitor.core.stats.calibration import MIN_LABELS
from monitor.core.stats.metrics import per_class

Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of predictions and labels
# A model whose loss is this many times its loss after calibration is judged after calibration too.
MISCALIBRATED = 1.05


def decisions(prediction: np.ndarray, threshold: float) -> np.ndarray:
    return prediction[:, 0] >= threshold if prediction.shape[1] == 1 else prediction.argmax(axis=1)


def mistakes(prediction: np.ndarray, label: np.ndarray, threshold: float) -> np.ndarray:
    """(rows, 2): flags for false positives and negatives. Of several classes, all count as the first."""
    wrong, missed = decisions(prediction, threshold) != label, (label == 1) & (prediction.shape[1] == 1)
    return np.c_[wrong & ~missed, wrong & missed].astype(float)


def price(account: Account, threshold: float) -> Price:
    """On the labels, or else on those to be expected from the true values."""
    case = account.case
    loss, calibration, weight = case.loss, case.calibration, case.rows.weight / case.rows.weight.sum()
    rows, candidates = np.nonzero(account.posterior > 1e-4)
    chance, true, served = (
        account.posterior[rows, candidates],
        account.predictions[rows, candidates],
        account.predictions[rows, 0],
    )

    def by_row(measure: Measure, prediction: np.ndarray) -> np.ndarray:
        values = sum(part * measure(prediction, label) for label, part in _labels(case, rows, true))
        return np.bincount(rows, chance * values, len(weight))

    def gap(measure: Measure) -> Gap:
        paid = by_row(measure, served)
        saved = paid - by_row(measure, true)
        error = np.sqrt(weight**2 @ (saved - weight @ saved) ** 2)
        return Gap(float(weight @ paid), float(weight @ saved), float(error))

    raw = gap(loss.of_prediction)
    if not loss.classifies:
        raw = raw if case.has_labels else Gap(_usual_loss(case) + raw.saved, raw.saved, raw.error)
        return Price(raw, raw)
    calibrated = raw
    if _is_miscalibrated(case):
        calibrated = gap(lambda prediction, y: loss.of_prediction(calibration.apply(prediction), y))
    changed = weight[rows] @ (chance * (decisions(true, threshold) != decisions(served, threshold)))
    wrong = (gap(lambda p, y, kind=kind: mistakes(p, y, threshold)[:, kind]).saved for kind in (0, 1))  # type: ignore[misc]
    return Price(raw, calibrated, float(changed), *wrong)


def harm_by_row(account: Account) -> np.ndarray:
    """What the best guess would save. The posterior has seen the label, and saves in sound rows too."""
    case, served, guess = account.case, account.predictions[:, 0], account.best_guess
    labels, loss = _labels(case, np.arange(len(guess)), guess), case.loss.of_prediction
    return np.sum([part * (loss(served, label) - loss(guess, label)) for label, part in labels], axis=0)


def _is_miscalibrated(case: Case) -> bool:
    known = case.sound.labelled
    both = known.prediction, case.calibration.apply(known.prediction)
    raw, calibrated = (case.loss.of_prediction(one, known.label).sum() for one in both)
    return bool(raw > MISCALIBRATED * calibrated)


def _labels(case: Case, rows: np.ndarray, true: np.ndarray) -> list[tuple[np.ndarray, np.ndarray | float]]:
    """Each label that a candidate has or could have, with its probability."""
    if case.has_labels:
        return [(case.rows.label[rows], 1.0)]
    expected = case.calibration.apply(true)
    if case.loss.classifies:
        return [(np.full(len(rows), k), part) for k, part in enumerate(per_class(expected).T)]
    # Noise adds the same to a mean's loss whatever is predicted, but not to a quantile's.
    noise = (
        case.loss.counts_sides * case.calibration.scale * np.random.default_rng(0).standard_normal(len(rows))
    )
    labels = expected[:, 0] + noise, expected[:, 0] - noise
    return [(np.where(case.loss.undefined(label), 0, label), 0.5) for label in labels]


def _usual_loss(case: Case) -> float:
    """With no label at all, the model is taken to explain half of what there is to explain."""
    known, prediction = case.sound.labelled, case.sound.prediction
    if len(known) >= MIN_LABELS:
        return float(case.loss.of_prediction(known.prediction, known.label).mean())
    label = np.where(case.loss.undefined(prediction[:, 0]), 0, prediction[:, 0])
    return float(case.loss.of_prediction(np.full_like(prediction, prediction.mean()), label).mean())
