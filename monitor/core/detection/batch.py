"""The detector on one batch against the reference: no past, and no second window to wait for."""

from dataclasses import replace

import numpy as np

from monitor.core.detection.examination import examine, sound_rows
from monitor.core.detection.noise import MIN_BASELINE, Track, scan
from monitor.core.detection.screening import LEAST_RISE, input_tracks, label_tracks
from monitor.core.detection.served_loss import LARGE, MOST_OF_THE_RISE, measure_change, served
from monitor.core.detection.state import Fault, Reading
from monitor.core.history import History, gather
from monitor.core.incidents import Cause
from monitor.core.stats.window import Window

CANDIDATES = 5
# In standard deviations of one window: how far a culprit must stand out, and how far the loss.
STANDS_OUT, CLEARLY_WORSE = 3.0, 4.0


def judge_batch(inputs: History, labels: History | None, least: float) -> Fault | None:
    """Each history has the batch as its one window: without its labels, and with them."""
    estimate, measured = _search(inputs, least), None
    if labels:
        measured = _search(labels, least) or (estimate and _priced(labels, estimate))
        if measured and measured.harm + 2 * measured.error < least:
            estimate = measured = None
        rise = _rise_in_loss(labels)
        if rise and (measured.saved if measured else 0) < MOST_OF_THE_RISE * rise:
            sound = sound_rows(labels, (), with_reference=True)
            change = measure_change(labels, _labelled(labels), labels.windows, sound, None)
            return replace(_fault(labels, "outcome", measured or estimate), change=change)
    if reading := measured or estimate:
        fault = replace(_fault(inputs, "input", reading), estimate=estimate, measured=measured)
        return replace(fault, level=served(labels.windows)) if labels else fault
    return None


def _fault(history: History, cause: Cause, reading: Reading | None) -> Fault:
    [batch], suspects = history.windows, reading.columns if reading else []
    return Fault(
        cause, cause, batch.start, batch.end, batch.end, history.labels, "critical", suspects, rows=batch.rows
    )


def _search(history: History, least: float) -> Reading | None:
    windows = [*(_labelled(history) if history.labels else history.baseline), *history.windows]
    tracks = (label_tracks if history.labels else input_tracks)(windows, history.model)
    scores = np.max([_score(track, LEAST_RISE.get(kind, 0)) for kind, track in tracks.items()], axis=0)
    ranked = np.argsort(-scores * ~history.calendar, kind="stable")[:CANDIDATES]
    candidates = [at for at in ranked.tolist() if scores[at] > STANDS_OUT and not history.calendar[at]]
    sound, excluded = sound_rows(history, (), with_reference=True), np.flatnonzero(history.calendar).tolist()
    reading = examine(history, sound, history.windows, candidates, excluded, known=False)
    harmful = [one for one in reading.culprits if one.price.worse.harm > least] if reading else []
    return replace(reading, culprits=harmful) if reading and harmful else None


def _priced(history: History, reading: Reading) -> Reading | None:
    columns = [at for name in reading.columns for at in history.model.columns_named(name)]
    sound, excluded = sound_rows(history, (), with_reference=True), np.flatnonzero(history.calendar).tolist()
    return examine(history, sound, history.windows, columns, excluded, known=True)


def _score(track: Track, least_rise: float) -> np.ndarray:
    """Of the last window. With too few before it to know the noise, only its rows count."""
    if len(track.rows) <= MIN_BASELINE:
        return np.nan_to_num(track.values[-1] / np.sqrt(track.row_variance[-1] / track.rows[-1] + 1e-300))
    rise = scan(track, np.array([1]))
    return np.where(rise.size > least_rise, rise.size / (rise.noise + 1e-300), 0)[0]


def _labelled(history: History) -> list[Window]:
    return [window for window in history.baseline if window.stats.labels.rows]


def _rise_in_loss(history: History) -> float:
    """Zero unless it is large and clear."""
    if not (before := _labelled(history)):
        return 0
    windows = [*before, *history.windows]
    loss, variance, rows = gather(
        windows, lambda w: (w.stats.labels.served_loss, w.stats.labels.served_loss_variance, w.labelled)
    ).T
    is_clear = _score(Track((loss - served(before))[:, None], variance[:, None], rows), 0)[0] > CLEARLY_WORSE
    return float(loss[-1] - served(before)) if is_clear and loss[-1] > LARGE * served(before) else 0
