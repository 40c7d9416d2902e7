"""The rows that an incident is about."""

from typing import Any

import numpy as np
import pandas as pd

from monitor.core.data.inputs import Feature, Inputs, encode, levels_in
from monitor.core.incidents import Incident
from monitor.core.stats.bins import NOVEL
from monitor.core.stats.rows import Rows
from monitor.core.stats.series import Series


def affected(incident: Incident, rows: Rows, series: Series) -> np.ndarray:
    """Flags. Where a fault does not show in a single row, as with scrambled values, all rows are."""
    flags = np.full(len(rows), incident.cause != "model" or incident.version in (None, series.version))
    if incident.cause == "outcome":
        for condition in incident.impact.where:
            flags &= _meets(condition, _column(rows, condition["feature"]))
    columns = series.columns_named(incident.feature)
    if not columns:
        return flags
    diagnosis = incident.culprits[0].diagnosis or {"kind": incident.key}
    values = [pd.Series(rows.inputs.shown(column)) for column in columns]
    match diagnosis["kind"]:
        case "missing" | "type":
            hit = [one.isna() for one in values]
        case "constant" | "renamed" | "swapped":
            named = diagnosis.get("values") or [diagnosis.get("value", diagnosis.get("to"))]
            hit = [_meets({"values": named}, one) for one in values]
        case "unseen" | "range" | "infinite":
            hit = list(series.profile.bins.assign(rows.inputs)[:, columns].T == NOVEL)
        case _:
            return flags
    return flags & np.any(hit, axis=0)


def _column(rows: Rows, name: str) -> pd.Series:
    """An input, or a segment's or the version's column."""
    inputs: Inputs = rows.inputs
    if name not in (feature.name for feature in inputs.features):
        levels = levels_in(rows.table[name]) if name in rows.table.column_names else None
        inputs = encode([Feature(name, levels)], rows.table)
    return pd.Series(inputs.values([feature.name for feature in inputs.features].index(name)))


def _meets(condition: dict[str, Any], values: pd.Series) -> np.ndarray:
    if "missing" in condition:
        return values.isna().to_numpy()
    if "values" not in condition:
        return values.between(condition.get("min", -np.inf), condition.get("max", np.inf)).to_numpy()
    if values.dtype == float:  # A diagnosis gives seven digits.
        return np.isclose(values.to_numpy()[:, None], condition["values"], 1e-6, 0).any(axis=1)
    return values.isin(condition["values"]).to_numpy()
