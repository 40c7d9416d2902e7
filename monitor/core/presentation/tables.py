"""Tables of rows and of incidents."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from monitor.core.blocks import Link, Table
from monitor.core.data.windowing import Windowing
from monitor.core.incidents import SEVERITIES, Incident
from monitor.core.presentation.view import View
from monitor.core.stats.rows import Rows


def worst_rows(view: View, rows: Rows, badness: np.ndarray, column: int, title: str, measure: str) -> Table:
    prediction, _ = view.outcomes(rows)
    values = rows.inputs.values(column)
    body = [
        [
            view.row_link(rows, at),
            values[at],
            prediction[at],
            view.series.labels.name(rows.label[at]),
            badness[at],
        ]
        for at in np.argsort(-badness, kind="stable")[:8]
    ]
    return Table(["row", view.series.features[column].name, view.target, "label", measure], body, title)


def incidents(found: Sequence[Incident], windowing: Windowing, title: str = "") -> Table:
    """Open ones first, then the gravest, then the newest."""
    ordered = sorted(
        found, key=lambda i: (bool(i.resolved), -SEVERITIES.index(i.severity), -i.detected.timestamp())
    )
    rows = [
        [
            Link(f"#{incident.id}", f"/incidents/{incident.id}"),
            incident.severity,
            f"ended {windowing.show(incident.resolved)}" if incident.resolved else "open",
            incident.summary,
        ]
        for incident in ordered
    ]
    return Table(["incident", "severity", "state", "what happened"], rows, title)


def versions(verdicts: Sequence[dict[str, Any]]) -> Table:
    """The newest first."""

    def row(one: dict[str, Any]) -> list[Any]:
        change, low, high = (f"{one[key] / one['loss']:+.1%}" for key in ("change", "low", "high"))
        return [one["version"], one["verdict"], change, f"{low} to {high}", one["against"], one["method"]]

    columns = ["version", "verdict", "loss", "95% interval", "against", "compared on"]
    return Table(columns, [row(one) for one in verdicts[::-1][:12]], "Versions")
