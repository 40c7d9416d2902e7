"""What each dashboard page shows, as blocks. The API serves the same blocks as JSON."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from monitor.core import charts, figures
from monitor.core.blocks import Block, Chart, Facts, Text
from monitor.core.errors import NotApplicable
from monitor.core.incidents import SEVERITIES, Incident
from monitor.core.view import View
from monitor.daemon import Daemon
from monitor.store import incidents, monitors, windows

SPARK_WINDOWS = 60


def overview(daemon: Daemon) -> list[dict[str, Any]]:
    """Each monitor's health, the worst first."""
    cards = []
    with daemon.db.read() as connection:
        statuses, still_open = (monitors.by_name(connection), incidents.find(connection, only_open=True))
        current = {span.monitor_id: span for span in windows.spans(connection)}
        for name, job in daemon.jobs.items():
            status = statuses.get(name)
            span = current.get(status.id) if status else None
            recent = windows.load(connection, span.id, last=SPARK_WINDOWS) if span else []
            own = sorted(
                (i for i in still_open if i.monitor == name), key=lambda i: -SEVERITIES.index(i.severity)
            )
            error = daemon.errors.get(name) or (status and status.error)
            health = "healthy" if recent else "waiting"
            health = own[0].severity if own and own[0].severity != "info" else health
            times = {
                key: status and getattr(status, key)
                for key in ("last_success", "predictions_arrived", "labels_arrived")
            }
            cards.append(
                {
                    "name": name,
                    "task": job.settings.task,
                    "health": "failing" if error and health != "critical" else health,
                    "error": error,
                    "rows": status.rows if status else 0,
                    "newest_window": job.settings.windowing.show(recent[-1].start) if recent else None,
                    **{key: time and time.isoformat() for key, time in times.items()},
                    "loss": [window.loss for window in recent if window.loss is not None],
                    "incidents": [incident.to_json() for incident in own],
                }
            )
    return sorted(
        cards, key=lambda card: ["critical", "failing", "warning", "waiting", "healthy"].index(card["health"])
    )


def monitor_page(view: View, search: str) -> list[Block]:
    trace, blocks = view.trace, list[Block]()
    if view.status.error:
        blocks.append(Text(f"The last poll failed: {view.status.error}"))
    if still_open := [incident for incident in view.incidents if not incident.resolved]:
        blocks.append(figures.incident_table(still_open, view.windowing, "Open incidents"))
    if np.isfinite(trace.loss).any():
        blocks += [figures.over_time(view, "Overall loss", trace.loss, figures.loss_name(view.series))]
    blocks.append(figures.heat_map(view, search))
    headline = ("auc", "accuracy") if view.series.baseline.loss.classifies else ("rmse", "mae")
    for name in headline:
        lines = {"observed": trace.metrics.get(name), "expected": trace.metrics.get(f"expected_{name}")}
        parts = [charts.data(time=trace.times, value=v, name=k) for k, v in lines.items() if v is not None]
        spec = charts.lines(charts.together(*parts), charts.time(), name, height=140)
        blocks.append(Chart(name.upper() if len(name) < 5 else name.title(), spec, half=True))
    counts = {"predictions": trace.rows, "with a label": trace.labelled}
    volume = charts.together(*(charts.data(time=trace.times, value=v, name=k) for k, v in counts.items()))
    blocks.append(Chart("Rows", charts.lines(volume, charts.time(), "rows", height=120, zero=True)))
    if ended := [incident for incident in view.incidents if incident.resolved]:
        blocks.append(
            figures.incident_table(
                sorted(ended, key=lambda i: i.severity != "info")[-15:], view.windowing, "Ended incidents"
            )
        )
    return blocks


def incident_facts(incident: Incident, windowing: Any) -> Facts:
    facts = [("Feature", incident.feature)] if incident.feature else []
    facts.append(("Since", windowing.show(incident.onset)))
    change = incident.culprits[0].loss_change if incident.culprits else None
    if change is not None and (usual := incident.evidence.get("loss_before")):
        facts.append(("Cost in loss", f"{change:+.3g} ({change / usual:+.1%})"))
    facts += [("Segment", incident.segment)] if incident.segment else []
    facts.append(("Detected", windowing.show(incident.detected)))
    return Facts(facts + ([("Ended", windowing.show(incident.resolved))] if incident.resolved else []))


def incident_page(view: View, incident: Incident) -> list[Block]:
    series, trace, blocks = view.series, view.trace, list[Block]()
    columns = [
        at
        for at, feature in enumerate(series.features)
        if incident.feature in (feature.name, series.names[series.feature_of_column[at]])
    ]
    owner = series.feature_of_column[columns[0]] if columns else None
    if np.isfinite(trace.loss).any():
        unit, name = (figures.loss_name(series), incident.feature if owner is None else series.names[owner])
        if name in trace.names:
            blocks.append(
                figures.over_time(view, f"Share of the loss from {name}", trace.share(name), unit, half=True)
            )
        blocks.append(figures.over_time(view, "Overall loss", trace.loss, unit, half=bool(blocks)))
    try:
        for column in columns[:2]:
            blocks += figures.feature_close_up(view, column)
        blocks.append(figures.loss_change(view))
        if owner is not None:
            rows = view.after.labelled
            title = "Worst-hit rows in a sample since the onset"
            blocks.append(
                figures.worst_rows(
                    view, rows, view.shares(rows)[:, owner], columns[0], title, "share of the loss"
                )
            )
    except NotApplicable as reason:
        blocks.append(Text(str(reason), note=True))
    if others := [
        other for other in view.incidents if other.id != incident.id and other.onset <= incident.last_seen
    ]:
        blocks += [figures.incident_table(others[-8:], view.windowing, "At the same time")]
    return blocks


def sparkline(values: list[float]) -> str:
    """Points for an SVG polyline in a box of 100 by 30."""
    low, spread = min(values), (max(values) - min(values)) or 1.0
    step = 100 / max(len(values) - 1, 1)
    return " ".join(
        f"{at * step:.1f},{28 - 26 * (value - low) / spread:.1f}" for at, value in enumerate(values)
    )


def ago(time: str | None) -> str:
    if time is None:
        return "never"
    seconds = (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
    units = (("d", 86_400), ("h", 3600), ("min", 60))
    return next((f"{seconds // size:.0f} {unit} ago" for unit, size in units if seconds >= size), "just now")
