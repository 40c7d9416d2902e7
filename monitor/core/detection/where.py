"""The rows that bear a fault's harm, as one or two conditions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from monitor.core.data.inputs import Feature, Inputs, encode, levels_in
from monitor.core.stats.forest import CODES
from monitor.core.stats.witnesses import MISSING_CODE, Coding, fit_coding

# A condition keeps this part of the harm, in a part of the rows that is smaller by this much.
MOST_OF_THE_HARM, CONCENTRATION, CLEAR = 0.8, 0.3, 4
MOST_VALUES = 4


def with_groups(inputs: Inputs, table: pa.Table, groups: Sequence[str]) -> Inputs:
    """Segment and version columns first, since people know what to do about those."""
    extra = [Feature(name, levels_in(table[name])) for name in groups if name in table.column_names]
    return encode([*extra, *inputs.features], table)


def locate(
    inputs: Inputs, harm: np.ndarray, before: np.ndarray | None = None
) -> tuple[list[dict[str, Any]], np.ndarray]:
    """The conditions, and flags for the rows that meet them.

    If some rows are flagged as `before`, `harm` is a loss, and counts only where it is higher than it was.
    """
    before = np.zeros(len(harm), bool) if before is None else before
    inside, conditions = np.ones(len(harm), bool), []
    inputs = replace(inputs, matrix=inputs.known(), unseen={})
    for _ in range(2):
        splits = [_split(inputs, column, harm, before, inside) for column in range(len(inputs.features))]
        merits = np.array([merit for merit, _, _ in splits])
        if merits.max() < CONCENTRATION:
            break
        # Columns that go missing together pick the same rows but for a few. The first is as good as any.
        _, condition, flags = splits[int(np.argmax(merits > merits.max() - 0.03))]
        conditions.append(condition)
        inside &= flags
    return conditions, inside


def _split(
    inputs: Inputs, column: int, harm: np.ndarray, before: np.ndarray, inside: np.ndarray
) -> tuple[float, dict[str, Any], np.ndarray]:
    """A set of values is chosen on half of the rows, and judged on the other half."""
    values, feature = inputs.matrix[:, column], inputs.features[column]
    coding = fit_coding(values, feature.levels)
    codes, earlier, rows = coding.codes(values), before & inside, np.flatnonzero(~before & inside)
    if earlier.any():
        usual = (np.bincount(codes[earlier], harm[earlier], CODES) + 20 * harm[earlier].mean()) / (
            np.bincount(codes[earlier], None, CODES) + 20
        )
        harm = harm - usual[codes]
    chosen, judged = rows[::2], rows[1::2]
    sums, counts = np.bincount(codes[chosen], harm[chosen], CODES), np.bincount(codes[chosen], None, CODES)
    if len(judged) < 20 or min(sums.sum(), harm[judged].sum()) <= 0:
        return 0, {}, inside
    sets = _sets(coding, sums / sums.sum() - counts / counts.sum())
    best = sets[np.argmax(sets @ (sums / sums.sum() - counts / counts.sum()))]
    flags, met = best[codes], best[codes[judged]]
    if met.all() or not met.any():
        return 0, {}, inside
    part = harm[judged][met].sum() / harm[judged].sum()
    error = harm[judged].std() * np.sqrt(1 / met.sum() + 1 / (~met).sum())
    clear = harm[judged][met].mean() - harm[judged][~met].mean() > CLEAR * error
    merit = min(part, 1) - met.mean() if clear and part > MOST_OF_THE_HARM else 0
    return merit, {"feature": feature.name} | _condition(feature, values, flags), flags


def _sets(coding: Coding, excess: np.ndarray) -> np.ndarray:
    """(sets, CODES) of flags: missing; a number from or up to some value; or the worst few categories."""
    codes = np.arange(CODES)
    present = codes != MISSING_CODE
    if coding.ordered:
        return np.r_[[~present], (codes <= codes[:, None]) & present, (codes >= codes[:, None]) & present]
    rank = np.argsort(np.argsort(-np.where(codes < MISSING_CODE - 1, excess, -1)))
    return np.r_[[~present], (rank <= np.arange(MOST_VALUES)[:, None]) & present]


def _condition(feature: Feature, values: np.ndarray, flags: np.ndarray) -> dict[str, Any]:
    found = np.unique(values[flags & np.isfinite(values)])
    if not len(found):
        return {"missing": True}
    if feature.levels is not None:
        return {"values": [feature.levels[int(code)] for code in found]}
    if len(found) <= MOST_VALUES:
        return {"values": found.tolist()}
    return (
        {"max": float(found[-1])}
        if found[0] <= values[np.isfinite(values)].min()
        else {"min": float(found[0])}
    )
