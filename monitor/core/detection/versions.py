"""Is a version worse than the one before or beside it?"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from monitor.core.detection.examination import PRICE_ROWS, records_of
from monitor.core.detection.pricing import mistakes
from monitor.core.detection.served_loss import figures
from monitor.core.detection.state import Comparison
from monitor.core.history import History, Version, gather
from monitor.core.incidents import Severity
from monitor.core.stats.window import Window

MIN_LABELS, COMPARED_WINDOWS = 100, 14
# As parts of the other version's loss: the change that warns or pages. Its interval must clear half of it.
LIMITS: dict[Severity, float] = {"critical": 0.2, "warning": 0.08}


def severity(comparison: Comparison) -> Severity:
    """Days differ for many reasons, so without the same rows or windows only a gross change counts."""
    doubt = 2 if comparison.method == "before and after" else 1
    passed = (
        name
        for name, limit in LIMITS.items()
        if min(comparison.change, 2 * comparison.low) > doubt * limit * comparison.loss
    )
    return next(passed, "info")


def verdict(comparison: Comparison) -> str:
    if severity(comparison) != "info":
        return "worse"
    if comparison.high < 0:
        return "better"
    return "sound" if comparison.high < LIMITS["critical"] * comparison.loss else "undecided"


def compare(history: History, version: Version, other: Version) -> Comparison | None:
    """None while it has too few labels."""
    windows = [window for window in version.windows if window.labelled][-COMPARED_WINDOWS:]
    if sum(window.labelled for window in windows) < MIN_LABELS:
        return None
    found = _on_same_rows(history, version, other, windows) or _on_windows(windows, other)
    if found is None:
        return None
    method, loss, change, margin, rows, wrong = found
    traffic = sum(w.rows for w in windows) / sum(
        w.rows for w in history.windows if w.start >= windows[0].start
    )
    names = (one.name or f"the model of {history.windowing.show(one.first)}" for one in (version, other))
    numbers = (float(value) for value in (loss, change, change - margin, change + margin))
    return Comparison(*names, version.first, method, *numbers, rows, traffic, *wrong.tolist(), history.now)  # type: ignore[arg-type,call-arg]


Found = tuple[
    str, float, float, float, int, np.ndarray
]  # method, the other's loss, change, margin, rows, mistakes


def _on_same_rows(
    history: History, version: Version, other: Version, windows: Sequence[Window]
) -> Found | None:
    """The other model scores this one's rows, which it cannot have been trained on. The day cancels."""
    records, loss = records_of(history), history.model.baseline.loss
    rows = records.sample(windows, PRICE_ROWS, version.id).labelled
    theirs = records.predict_with(other.id, rows.table) if len(rows) >= MIN_LABELS // 2 else None
    if theirs is None:
        return None
    weight = rows.weight / rows.weight.sum()
    old, new = (loss.of_prediction(one, rows.label) for one in (theirs, rows.prediction))
    wrong = np.zeros(2)
    if loss.classifies:
        wrong = weight @ (
            mistakes(rows.prediction, rows.label, history.threshold)
            - mistakes(theirs, rows.label, history.threshold)
        )
    return "same rows", *paired(old, new, weight), len(rows), wrong


def paired(old: np.ndarray, new: np.ndarray, weight: np.ndarray) -> tuple[float, float, float]:
    """From two losses of each row: the old mean, the mean change, and its margin at 95%."""
    weight, excess = weight / weight.sum(), new - old
    margin = 1.96 * np.sqrt(weight**2 @ (excess - weight @ excess) ** 2)
    return float(weight @ old), float(weight @ excess), float(margin)


def _on_windows(windows: Sequence[Window], other: Version) -> Found | None:
    theirs = {window.start: window for window in other.windows if window.labelled}
    shared = [window for window in windows if window.start in theirs]
    beside = len(shared) >= 2
    ours = shared if beside else [window for window in windows if window.start not in theirs]
    others = (
        [theirs[window.start] for window in shared]
        if beside
        else [w for w in theirs.values() if w.start < windows[0].start][-COMPARED_WINDOWS:]
    )
    if len(ours) < 2 or len(others) < (2 if beside else 3):
        return None
    sampling = sum(
        np.average(gather(side, lambda w: w.stats.labels.served_loss_variance))
        / sum(w.labelled for w in side)
        for side in (ours, others)
    )
    new, old = (gather(side, lambda w: w.stats.labels.served_loss) for side in (ours, others))
    if beside:
        between, freedom = np.var(new - old, ddof=1) / len(new), len(new) - 1
    else:
        between, freedom = (
            new.var(ddof=1) / len(new) + old.var(ddof=1) * (1 / len(old) + 1 / len(new)),
            len(new) + len(old) - 2,
        )
    margin = max(1.96 * np.sqrt(sampling), stdtrit(freedom, 0.975) * np.sqrt(between))
    after, before = figures(ours), figures(others)
    wrong = np.array(
        [after.false_positives - before.false_positives, after.false_negatives - before.false_negatives]
    )
    method = "same windows" if beside else "before and after"
    return method, before.loss, after.loss - before.loss, margin, sum(w.labelled for w in ours), wrong
