"""The dashboard's routes. Pages are rendered here; the browser only draws the charts."""

from datetime import timedelta
from functools import cache
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

from monitor.config.registry import plugin_class
from monitor.core.blocks import Table, Text
from monitor.core.data.durations import format_duration, parse_duration
from monitor.core.errors import InputError
from monitor.core.presentation.row_explanation import explanation_blocks
from monitor.reports.building import section_names
from monitor.reports.drawing import templates
from monitor.reports.view_loader import Viewer
from monitor.runtime.paging import why_no_page
from monitor.store import windows
from monitor.web import api, pages
from monitor.web.lookups import DaemonDep, IncidentDep, Length, OptionalIncidentDep, ViewerDep, viewer_of
from monitor.web.overview import ago, cards, sparkline

RANGES = ("7d", "30d", "90d", "365d")

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


def render(template: str, **values: Any) -> str:
    return templates().get_template(template).render(**values)


@router.get("/")
def overview(daemon: DaemonDep) -> str:
    return render("overview.html", cards=cards(daemon), ago=ago, sparkline=sparkline)


@router.get("/monitors/{name}")
def monitor(
    daemon: DaemonDep, viewer: ViewerDep, range: str = "", segment: str = "", search: str = ""
) -> str:
    if range and range not in RANGES:
        raise HTTPException(422, f"range must be one of {', '.join(RANGES)}.")
    blocks = pages.monitor_page(viewer, parse_duration(range) if range else None, segment, search)
    if reason := why_no_page(viewer.job, daemon.settings.routes):
        blocks.insert(0, Text(reason))
    chosen = {"range": range, "segment": segment, "search": search}
    choices = {"ranges": RANGES, "segments": _segments(viewer)}
    return render("monitor.html", **_tabs(viewer), **choices, blocks=blocks, chosen=chosen)


@router.get("/monitors/{name}/sections/{section}")
def section(
    viewer: ViewerDep,
    section: str,
    incident: OptionalIncidentDep,
    period: Length = timedelta(days=7),
    row: str | None = None,
) -> str:
    part = pages.section_page(viewer, section, period, incident, row)
    chosen = {"period": period, "incident": incident.id if incident else None}
    periods = {parse_duration(text): text for text in ("1d", *RANGES)}
    periods.setdefault(period, format_duration(period))
    return render("section.html", **_tabs(viewer), part=part, chosen=chosen, periods=periods)


@router.get("/monitors/{name}/row")
def row(viewer: ViewerDep, id: str) -> str:
    explanation = api.one_row(viewer, id)
    values = Table(["feature", "value"], list(explanation["features"].items()), "Inputs")
    blocks = [*explanation_blocks(explanation), values]
    return render("row.html", name=viewer.job.name, explanation=explanation, blocks=blocks)


@router.get("/incidents/{number}")
def incident(incident: IncidentDep, daemon: DaemonDep) -> str:
    blocks = pages.incident_page(viewer_of(incident.monitor, daemon), incident)
    return render("incident.html", incident=incident, blocks=blocks)


@router.get("/vega.js")
def vega() -> Response:
    return Response(_vega_bundle(), media_type="text/javascript", headers={"Cache-Control": "max-age=86400"})


@cache
def _vega_bundle() -> str:
    import vl_convert

    return vl_convert.javascript_bundle()  # type: ignore[call-arg]


def _tabs(viewer: Viewer) -> dict[str, Any]:
    titles = {}
    for name in section_names():
        try:
            titles[name] = plugin_class("sections", name).title
        except InputError:  # Its own page says what is wrong with it.
            titles[name] = name
    return {"name": viewer.job.name, "tabs": titles}


def _segments(viewer: Viewer) -> list[str]:
    if not viewer.job.group_columns:
        return []
    with viewer.db.read() as connection:
        spans = windows.spans(connection, viewer.store.id)[-1:]
        recent = [w for span in spans for w in windows.load(connection, span.id, last=7, stats=True)]
    return sorted({f"{column}={value}" for w in recent for column in w.groups for value in w.groups[column]})
