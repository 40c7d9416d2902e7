"""Scores and explains stored rows. This is the code that runs on a thread or on a Dask worker."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from monitor.core.attribution import Attributor
from monitor.core.errors import InputError, describe
from monitor.core.explained import Explained
from monitor.core.inputs import Inputs, encode
from monitor.core.losses import to_output
from monitor.core.rows import logged_predictions
from monitor.core.series import Series

# How many failed calls may go into finding the rows that a model refuses.
MAX_FAILED_CALLS = 100
# How libraries refuse a row. Anything else, such as a lost connection, is no fault of the rows.
REFUSALS = (ValueError, TypeError, ArithmeticError, LookupError)


@dataclass(frozen=True, eq=False)
class Engine:
    attributor: Attributor
    # For a surrogate: the columns with the logged prediction, which is then the model's output.
    logged: tuple[str, ...] = ()

    def explain(self, table: pa.Table, chosen: np.ndarray, threads: int) -> Explained:
        """Every row gets its output, and the `chosen` ones their SHAP values too."""
        attributor = self.attributor
        attributor.build_tables()
        inputs = encode(attributor.features, table)
        explain = partial(attributor.explain, threads=threads)
        if chosen.all():
            explained = _isolating(explain, inputs, self._blank)
        else:
            explained = _isolating(self._output_only, inputs, self._blank)
            _fill(explained, chosen, _isolating(explain, inputs[chosen], self._blank))
        if not self.logged:
            return explained
        link, outputs = attributor.baseline.loss.link, explained.output.shape[1]
        served = to_output(link, logged_predictions(table, self.logged, outputs))
        gap = (served - explained.output)[:, None].astype(np.float32)
        shap = np.concatenate([explained.shap, gap], axis=1)
        return Explained(served, shap, np.pad(explained.coupled, ((0, 0), (0, 1))))

    def _output_only(self, inputs: Inputs) -> Explained:
        blank = self._blank(len(inputs))
        blank.output[:] = self.attributor.output(inputs)
        return blank

    def _blank(self, rows: int) -> Explained:
        outputs, features = self.attributor.baseline.outputs, len(self.attributor.names)
        shap = np.full((rows, features, outputs), np.nan, np.float32)
        return Explained(np.full((rows, outputs), np.nan), shap, shap[..., 0].copy())


@dataclass(frozen=True)
class Scorer:
    """A loaded model and the series that its rows go to."""

    engine: Engine
    series: Series
    revision: str
    shared: object  # held, so that monitors with the same model and reference find it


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
