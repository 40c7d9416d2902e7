"""Tables of rows and of incidents."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from monitor.core.blocks import Link, Table
from monitor.core.data.windowing import Windowing
from monitor.core.incidents import SEVERITIES, Incident
from monitor.core.presentation.verdict import change
from monitor.core.presentation.view import View
from monitor.core.stats.figures import Figures
from monitor.core.stats.rows import Rows


def worst_rows(
    view: View, rows: Rows, badness: np.ndarray, columns: Sequence[int], title: str, measure: str
) -> Table:
    prediction, _ = view.outcomes(rows)
    values = [rows.inputs.shown(column) for column in columns]
    body = [
        [
            view.row_link(rows, at),
            *("(missing)" if one[at] != one[at] else one[at] for one in values),
            prediction[at],
            view.series.labels.name(rows.label[at]),
            badness[at],
        ]
        for at in np.argsort(-badness, kind="stable")[:8]
    ]
    names = [view.series.features[column].name for column in columns]
    return Table(["row", *names, view.target, "label", measure], body, title)


def side_by_side(view: View, kind: str, groups: Mapping[str, Figures], usual: Mapping[str, Figures]) -> Table:
    """Versions or segments, each with the change in its loss from the `usual`."""
    metrics = view.series.baseline.loss.headline_metrics

    def row(name: str, one: Figures) -> list[Any]:
        rise = change(usual[name], one) if name in usual else None
        figures = [one.loss, *(one.metrics[metric] for metric in metrics)] if one.is_measured else [None] * 3
        return [name, one.rows, one.labelled, *figures, None if rise is None else f"{rise:+.0%}"]

    columns = [kind, "rows", "labels", "loss", *metrics, f"loss against {view.before.name}"]
    return Table(columns, [row(*pair) for pair in groups.items()], f"By {kind}, {view.after.dates}")


def incidents(found: Sequence[Incident], windowing: Windowing, title: str = "") -> Table:
    """Open ones first, then the gravest, then the newest."""
    ordered = sorted(
        found, key=lambda i: (bool(i.resolved), -SEVERITIES.index(i.severity), -i.detected.timestamp())
    )
    rows = [
        [
            Link(f"#{incident.id}", f"/incidents/{incident.id}"),
            incident.severity,
            state(incident, windowing),
            incident.summary,
        ]
        for incident in ordered
    ]
    return Table(["incident", "severity", "state", "what happened"], rows, title)


def state(incident: Incident, windowing: Windowing) -> str:
    """With people's last answer."""
    if incident.resolved:
        return f"ended {windowing.show(incident.resolved)}" + ", false alarm" * incident.is_false_alarm
    flags = {"acknowledged": incident.acknowledged, "silenced": incident.is_silenced(datetime.now(UTC))}
    return ", ".join(["open", *(name for name, applies in flags.items() if applies)])


def versions(verdicts: Sequence[dict[str, Any]]) -> Table:
    """The newest first."""

    def row(one: dict[str, Any]) -> list[Any]:
        change, low, high = (f"{one[key] / one['loss']:+.1%}" for key in ("change", "low", "high"))
        return [one["version"], one["verdict"], change, f"{low} to {high}", one["against"], one["method"]]

    columns = ["version", "verdict", "loss", "95% interval", "against", "compared on"]
    return Table(
        columns, [row(one) for one in verdicts[::-1][:12]], "Each version against the last sound one"
    )
