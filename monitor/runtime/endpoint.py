"""A model behind an endpoint is asked about each row once at most. A surrogate of it does the explaining."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from monitor.config.settings import MonitorSettings
from monitor.core.attribution.binding import oriented
from monitor.core.attribution.black_box import require_probabilities
from monitor.core.attribution.readings import Reading
from monitor.core.data.inputs import encode
from monitor.core.data.labels import binary_labels
from monitor.core.data.samples import sample
from monitor.core.data.tables import LABEL, logged_predictions
from monitor.core.data.values import distinct
from monitor.core.losses import predict
from monitor.core.model import Model
from monitor.core.stats.summary import differing
from monitor.runtime.scoring import scored_or_nan

# The column of a stored reference that holds the endpoint's answers, so that a restart need not ask again.
ANSWERS = "__answers"
ASKED_ROWS, PROBED_ROWS = 2000, 20


def positive_side(model: Model, reference: pa.Table, settings: MonitorSettings) -> Model:
    if model.task != "binary":
        return model
    classes = tuple(settings.classes or ())
    labels = binary_labels(classes, settings.positive_label, distinct(reference[LABEL])[0])
    return oriented(model, classes, labels)


def with_answers(
    reading: Reading, reference: pa.Table, stored: pa.Table | None, settings: MonitorSettings
) -> pa.Table:
    """The reference with ANSWERS: stored or logged ones if the endpoint still gives them, else new."""
    model = positive_side(reading.model, reference, settings)
    few = reference.filter(sample(len(reference), ASKED_ROWS))
    known = [(reference, [ANSWERS]), (reference, settings.columns.predictions)]
    if stored is not None and ANSWERS in stored.column_names:
        rows = encode(reading.features, stored).identities()
        for table in (reference, few):
            if np.array_equal(rows, encode(reading.features, table).identities(), equal_nan=True):
                known.insert(0, (_with_column(table, answers_in(stored)), [ANSWERS]))
    for table, columns in known:
        if (answers := _still_given(model, reading, table, columns)) is not None:
            return _with_column(table, answers)
    output = scored_or_nan(model, encode(reading.features, few))
    require_probabilities(model, output[np.isfinite(output).all(axis=1)])
    return _with_column(few, predict(model.link, output))


def answers_in(reference: pa.Table) -> np.ndarray:
    return np.array(reference[ANSWERS].to_pylist(), float)


def _still_given(
    model: Model, reading: Reading, table: pa.Table, columns: Sequence[str]
) -> np.ndarray | None:
    if not columns or not set(columns) <= set(table.column_names):
        return None
    probed = np.linspace(0, len(table) - 1, PROBED_ROWS).astype(int)
    output = scored_or_nan(model, encode(reading.features, table.take(probed)))
    require_probabilities(model, output[np.isfinite(output).all(axis=1)])
    answers = answers_in(table) if ANSWERS in columns else logged_predictions(table, columns, output.shape[1])
    if answers.shape[1] != output.shape[1] or np.isnan(answers).mean() > 0.5:
        return None
    wrong = differing(
        answers[probed], predict(model.link, output), model.task != "regression", np.nanstd(answers)
    )
    return None if wrong.any() else answers


def _with_column(table: pa.Table, answers: np.ndarray) -> pa.Table:
    rest = table.select([name for name in table.column_names if name != ANSWERS])
    return rest.append_column(ANSWERS, pa.array(list(answers)))
