"""Scores and explains stored rows. This is the code that runs on a thread or on a Dask worker."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from monitor.core.attribution.attributor import Attributor
from monitor.core.attribution.explained import Explained, spot_checked
from monitor.core.data.inputs import Inputs, encode
from monitor.core.data.tables import ID, logged_predictions
from monitor.core.errors import InputError, describe
from monitor.core.losses import to_output
from monitor.core.model import Model
from monitor.core.stats.series import Series

# Rows explained per window when the model has to be sampled.
SAMPLED_ROWS = 1000
# How many failed calls may go into finding the rows that a model refuses, while it has scored none.
MAX_FAILED_CALLS = 100
# How libraries refuse a row, which they do at once. A crash or a hang is slow, so fewer are sat through.
REFUSALS, MAX_CRASHES = (ValueError, TypeError, ArithmeticError, LookupError, AttributeError), 40
Answer = TypeVar("Answer")


def row_budget(series: Series, explain_rows: int | None) -> int | None:
    """The most rows to explain in a window."""
    return explain_rows or (SAMPLED_ROWS if series.card.route == "sampling" else None)


@dataclass(frozen=True)
class Scorer:
    """If the attributor's model is a surrogate, outputs come from the `logged` columns or the `endpoint`."""

    attributor: Attributor
    logged: tuple[str, ...] = ()
    endpoint: Model | None = None

    def score(self, table: pa.Table, chosen: np.ndarray, threads: int) -> Explained:
        """Every row gets its output, and the `chosen` ones their SHAP values too."""
        inputs = encode(self.attributor.features, table)
        explained = self.explain(inputs, chosen, threads)
        if not self.logged and self.endpoint is None:
            return explained
        baseline = self.attributor.baseline
        served = to_output(baseline.loss.link, logged_predictions(table, self.logged, baseline.outputs))
        if self.endpoint is not None:
            asked = np.flatnonzero(np.isnan(served).any(axis=1) | spot_checked(table[ID]))
            served[asked] = np.nan
            for rows, output in isolating(self.endpoint.output, inputs[asked], self.attributor.background):
                served[asked[rows]] = output
        return as_served(explained, served)

    def explain(self, inputs: Inputs, chosen: np.ndarray, threads: int) -> Explained:
        attributor = self.attributor
        attributor.build_tables()
        shap = np.full((len(inputs), len(attributor.names), attributor.baseline.outputs), np.nan, np.float32)
        whole = Explained(shap[:, 0].astype(float), shap, shap[..., 0].copy())
        call, explained = partial(attributor.explain, threads=threads), np.flatnonzero(chosen)
        for rows, part in isolating(call, inputs if chosen.all() else inputs[chosen], attributor.background):
            if len(rows) == len(inputs):
                return part
            whole.output[explained[rows]] = part.output
            whole.shap[explained[rows]] = part.shap
            whole.coupled[explained[rows]] = part.coupled
        rest = np.flatnonzero(~chosen)
        for rows, output in isolating(attributor.output, inputs[rest], attributor.background):
            whole.output[rest[rows]] = output
        return whole


def as_served(explained: Explained, served: np.ndarray) -> Explained:
    """A surrogate's explanation, with what it misses of the served output as one more feature."""
    gap = (served - explained.output)[:, None].astype(np.float32)
    shap = np.concatenate([explained.shap, gap], axis=1)
    return replace(explained, output=served, shap=shap, coupled=np.pad(explained.coupled, ((0, 0), (0, 1))))


def scored_or_nan(model: Model, inputs: Inputs) -> np.ndarray:
    """For rows of which the model must score some."""
    parts = list(isolating(model.output, inputs, None))
    output = np.full((len(inputs), parts[0][1].shape[1]), np.nan)
    for rows, part in parts:
        output[rows] = part
    return output


def isolating(
    call: Callable[[Inputs], Answer], inputs: Inputs, sound: Inputs | None
) -> Iterator[tuple[np.ndarray, Answer]]:
    """Positions of rows with their answer. Those on which the model fails are left out, and spare the others.

    It is the model's fault and not theirs if it has lost a connection, or fails on a `sound` row too.
    With no such row, it must score some of these.
    """
    if not len(inputs):
        return
    unusual = ~np.isfinite(inputs.known())
    pending, failures, crashes, scored = [np.arange(len(inputs))], list[Exception](), 0, False
    while pending:
        rows = pending.pop()
        try:
            answer = call(inputs[rows] if failures else inputs)
        except (OSError, MemoryError):
            raise
        except Exception as error:
            if sound is None and isinstance(error, InputError):
                raise  # Its answers are of the wrong kind, which fewer rows will not mend.
            if sound is not None and not failures:
                call(sound[:1])
            failures.append(error)
            crashes += not isinstance(error, REFUSALS)
            # Refusals mostly come from missing, infinite or unseen values, so such rows go in groups.
            patterns, group = np.unique(unusual[rows], axis=0, return_inverse=True)
            if len(patterns) > 1:
                pending += [rows[group == index] for index in range(len(patterns))]
            elif len(rows) > 1 and not patterns.any() and crashes < MAX_CRASHES:
                pending += np.array_split(rows, 2)
            if not scored and not patterns.any() and len(failures) > MAX_FAILED_CALLS:
                raise InputError(f"The model fails on ordinary rows: {describe(failures[0])}") from error
        else:
            scored = True
            yield rows, answer
    if failures and sound is not None:
        call(sound[:1])
    elif not scored:
        raise failures[0]
