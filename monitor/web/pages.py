"""What each dashboard page shows, as blocks. The API serves the same blocks as JSON."""

import threading
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
from fastapi import HTTPException

from monitor.core import charts
from monitor.core.blocks import Block, Chart, Facts, Table, Text, show
from monitor.core.data.windowing import Windowing
from monitor.core.errors import NotApplicable, nearest
from monitor.core.incidents import Incident
from monitor.core.presentation import by_time, by_value, tables
from monitor.core.presentation.view import View
from monitor.core.stats.label_caveats import caveats
from monitor.reports import records
from monitor.reports.building import PERIODS_SHOWN, Part, build_part, load_sections, section_names
from monitor.reports.health import coverage_of
from monitor.reports.view_loader import Viewer

ALL_TIME = timedelta(days=3650)
# Sections refit models; one at a time leaves the processor to the monitors.
_one_section = threading.Lock()


def monitor_page(viewer: Viewer, shown: timedelta | None, segment: str | None, search: str) -> list[Block]:
    try:
        blocks = list(_monitor_blocks(viewer.view(shown or ALL_TIME, shown, segment=segment), search))
    except NotApplicable as reason:
        return [Text(str(reason), note=True)]
    with viewer.db.read() as connection:
        judged = coverage_of(connection, viewer.job.settings)
        compared = records.version_verdicts(connection, viewer.job.settings)
    return [
        Text(judged.reason, note=judged.is_judging),
        *blocks,
        *[tables.versions(compared)] * bool(compared),
    ]


def _monitor_blocks(view: View, search: str) -> Iterator[Block]:
    trace = view.trace
    if view.status.error:
        yield Text(f"The last poll failed: {view.status.error}")
    if still_open := [incident for incident in view.incidents if not incident.resolved]:
        yield tables.incidents(still_open, view.windowing, "Open incidents")
    yield from (Text(caveat, note=True) for caveat in caveats(view.after.totals))
    if np.isfinite(trace.loss).any():
        yield by_time.overall_loss(view)
    yield by_time.heat_map(view, search)
    for name in view.series.baseline.loss.headline_metrics:
        lines = {"observed": trace.metrics.get(name), "expected": trace.metrics.get(f"expected_{name}")}
        parts = [charts.data(time=trace.times, value=v, name=k) for k, v in lines.items() if v is not None]
        spec = charts.lines(charts.together(*parts), charts.time(), name, height=140)
        yield Chart(name.upper() if len(name) < 5 else name.title(), spec, half=True)
    yield by_time.volume(view)
    if ended := [incident for incident in view.incidents if incident.resolved]:
        ended.sort(key=lambda incident: incident.severity != "info")  # so that those are cut first
        yield tables.incidents(ended[-15:], view.windowing, "Ended incidents")


def incident_page(viewer: Viewer, incident: Incident) -> list[Block]:
    blocks: list[Block] = [_facts(incident, viewer.job.settings.windowing), Text(incident.summary)]
    if incident.symptoms:
        blocks.append(Table(["what other checks saw"], [[text] for text in incident.symptoms.values()]))
    try:
        view = viewer.view(incident=incident, segment=incident.segment)
    except NotApplicable:
        return blocks
    try:
        for block in _evidence(view, incident):
            blocks.append(block)
    except NotApplicable as reason:
        blocks.append(Text(str(reason), note=True))
    others = [one for one in view.incidents if one.id != incident.id and one.onset <= incident.last_seen]
    if others:
        blocks.append(tables.incidents(others[-8:], view.windowing, "At the same time"))
    return blocks


def _facts(incident: Incident, windowing: Windowing) -> Facts:
    impact, change = incident.impact, incident.loss_change
    served, usual = (incident.evidence.get(key) for key in ("loss_as_served", "loss_without"))
    without = {"input": "as repaired", "model": "of the other version"}.get(incident.cause or "", "before")
    guess = " (estimated)" * impact.estimated
    silenced = not incident.resolved and incident.is_silenced(datetime.now(UTC))
    until = incident.silenced_until if silenced else None
    facts = {
        "Feature": incident.feature,
        "Since": windowing.show(incident.onset),
        f"Loss as served{guess}": served and show(served),
        f"Loss {without}{guess}": usual and show(usual),
        f"Cost in loss{guess}": change and f"{change:+.3g}" + (f" ({change / usual:+.1%})" if usual else ""),
        f"More wrong decisions{guess}": impact.wrong_decisions and f"{impact.wrong_decisions:,}",
        f"Their cost{guess}": impact.cost and f"{impact.cost:,.0f}",
        "Version": incident.version,
        "Segment": incident.segment,
        "Detected": windowing.show(incident.detected),
        "Ended": windowing.show(incident.resolved) if incident.resolved else None,
        "Silenced until": f"{until.astimezone(windowing.zone):%Y-%m-%d %H:%M %Z}" if until else None,
    }
    return Facts([(label, value) for label, value in facts.items() if value])


def _evidence(view: View, incident: Incident) -> Iterator[Block]:
    series = view.series
    # A check may name a column, or the group that gets its contribution.
    columns = [
        at
        for at, feature in enumerate(series.features)
        if incident.feature in (feature.name, series.names[series.feature_of_column[at]])
    ]
    owner = series.feature_of_column[columns[0]] if columns else None
    name = incident.feature if owner is None else series.names[owner]
    labelled = any(window.labelled for window in view.after.totals)
    for column in columns[:1]:
        yield from by_time.witnesses(view, column)
    if labelled:
        is_attributed = name in view.trace.names
        if is_attributed:
            yield by_time.loss_contribution(view, name, half=True)
        yield by_time.overall_loss(view, half=is_attributed)
    for column in columns[:2]:
        yield from by_value.close_up(view, column)
    yield by_time.loss_change(view)
    if columns and labelled:
        rows = view.after.labelled
        title = "Worst-hit rows in a sample since the onset"
        yield tables.worst_rows(
            view, rows, view.contributions(rows)[:, owner], columns[0], title, "loss contribution"
        )


def section_page(
    viewer: Viewer, name: str, period: timedelta, incident: Incident | None, row: str | None
) -> Part:
    if name not in section_names():
        raise HTTPException(404, f'No section "{name}". {nearest(name, section_names())}')
    [(_, section)] = load_sections([name], viewer.job.folder)
    try:
        view = viewer.view(period, shown=PERIODS_SHOWN * period, incident=incident, row=row)
    except NotApplicable as reason:
        return Part(name, section.title, [Text(str(reason), note=True)])
    with _one_section:
        return build_part(name, section, view)
