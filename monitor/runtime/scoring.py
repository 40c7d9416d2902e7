"""Scores and explains stored rows. This is the code that runs on a thread or on a Dask worker."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from monitor.core.attribution.attributor import Attributor
from monitor.core.attribution.explained import Explained
from monitor.core.data.inputs import Inputs, encode
from monitor.core.data.tables import logged_predictions
from monitor.core.errors import InputError, describe
from monitor.core.losses import to_output
from monitor.core.stats.series import Series

# Rows explained per window when the model has to be sampled.
SAMPLED_ROWS = 1000
# How many failed calls may go into finding the rows that a model refuses.
MAX_FAILED_CALLS = 100
# How libraries refuse a row. Anything else, such as a lost connection, is no fault of the rows.
REFUSALS = (ValueError, TypeError, ArithmeticError, LookupError)


def row_budget(series: Series, explain_rows: int | None) -> int | None:
    """The most rows to explain in a window."""
    return explain_rows or (SAMPLED_ROWS if series.card.route == "sampling" else None)


def score(
    attributor: Attributor, logged: tuple[str, ...], table: pa.Table, chosen: np.ndarray, threads: int
) -> Explained:
    """Every row gets its output, and the `chosen` ones their SHAP values too.

    For a surrogate, the output is the prediction in the `logged` columns.
    """
    attributor.build_tables()
    inputs, outputs = encode(attributor.features, table), attributor.baseline.outputs
    explain = partial(attributor.explain, threads=threads)

    def blank(rows: int) -> Explained:
        shap = np.full((rows, len(attributor.names), outputs), np.nan, np.float32)
        return Explained(np.full((rows, outputs), np.nan), shap, shap[..., 0].copy())

    def output_only(rows: Inputs) -> Explained:
        return replace(blank(len(rows)), output=np.array(attributor.output(rows), float))

    if chosen.all():
        explained = _isolating(explain, inputs, blank)
    else:
        explained = _isolating(output_only, inputs, blank)
        _fill(explained, chosen, _isolating(explain, inputs[chosen], blank))
    if not logged:
        return explained
    served = to_output(attributor.baseline.loss.link, logged_predictions(table, logged, outputs))
    gap = (served - explained.output)[:, None].astype(np.float32)
    shap = np.concatenate([explained.shap, gap], axis=1)
    return Explained(served, shap, np.pad(explained.coupled, ((0, 0), (0, 1))))


def _fill(whole: Explained, rows: np.ndarray, part: Explained) -> None:
    whole.output[rows] = part.output
    whole.shap[rows] = part.shap
    whole.coupled[rows] = part.coupled


def _isolating(
    call: Callable[[Inputs], Explained], inputs: Inputs, blank: Callable[[int], Explained]
) -> Explained:
    """`call(inputs)`, except that rows which the model refuses stay blank and spare the others."""
    if not len(inputs):
        return blank(0)
    try:
        return call(inputs)
    except REFUSALS as error:
        failure = error
    result, failures = blank(len(inputs)), 0
    # Refusals mostly come from missing, infinite or unseen values, so such rows go in groups.
    unusual = ~np.isfinite(inputs.known())
    patterns, group = np.unique(unusual, axis=0, return_inverse=True)
    pending = [np.flatnonzero(group == index) for index in range(len(patterns))]
    while pending:
        rows = pending.pop()
        try:
            _fill(result, rows, call(inputs[rows]))
        except REFUSALS:
            if len(rows) > 1 and not unusual[rows[0]].any():
                pending += np.array_split(rows, 2)
                failures += 1
        if failures > MAX_FAILED_CALLS and np.isnan(result.output).all():
            raise InputError(f"The model fails on ordinary rows: {describe(failure)}") from failure
    return result
