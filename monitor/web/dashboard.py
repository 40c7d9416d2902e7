"""The dashboard's routes. Pages are rendered here; the browser only draws the charts."""

from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from monitor.core.blocks import Table, Text
from monitor.core.presentation import tables
from monitor.core.presentation.row_explanation import explanation_blocks
from monitor.runtime.paging import why_no_page
from monitor.store import incidents
from monitor.web import api, pages
from monitor.web.lookups import DaemonDep, IncidentDep, OptionalIncidentDep, ViewerDep, viewer_of
from monitor.web.navigation import frame, links
from monitor.web.overview import ago, cards, pulse, sparkline
from monitor.web.pages import USUAL_RANGE
from monitor.web.rendering import render
from monitor.web.selection import SelectionDep

LISTED_INCIDENTS = 200

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


@router.get("/")
def overview(request: Request, daemon: DaemonDep) -> str:
    beat = pulse(daemon, None)
    with daemon.db.read() as connection:
        recent = [one for one in incidents.find(connection, state="resolved") if one.answers]
    answered = sorted(recent, key=lambda one: one.answers[-1]["time"], reverse=True)[:5]
    values = {"cards": cards(daemon), "answered": answered, "ago": ago, "sparkline": sparkline}
    return render(request, "overview.html", **values, pulse=beat)


@router.get("/pulse")
def heartbeat(daemon: DaemonDep, monitor: str | None = None) -> Response:
    return Response(pulse(daemon, monitor), media_type="text/plain", headers={"Cache-Control": "no-store"})


def _of_monitor(request: Request, viewer: ViewerDep) -> str:
    """Taken before a page is made, so that no change falls between the two."""
    return pulse(request.app.state.daemon, viewer.job.name)


@router.get("/monitors/{name}")
def monitor(request: Request, viewer: ViewerDep, chosen: SelectionDep, search: str = "") -> str:
    beat, scope = _of_monitor(request, viewer), chosen.scope(viewer.job.settings.windowing, USUAL_RANGE)
    page = pages.monitor_page(viewer, scope, not chosen.has_range, search)
    if reason := why_no_page(viewer.job, request.app.state.daemon.settings.routes):
        page.blocks.insert(0, Text(reason))
    values = {"title": viewer.job.name, "page": page, "tab": "", "search": search, "pulse": beat}
    return render(request, "tabbed.html", **frame(viewer, chosen, scope), **values)


@router.get("/monitors/{name}/feature")
def feature(
    request: Request,
    viewer: ViewerDep,
    chosen: SelectionDep,
    incident: OptionalIncidentDep,
    feature: str,
) -> str:
    beat, scope = _of_monitor(request, viewer), chosen.scope(viewer.job.settings.windowing, USUAL_RANGE)
    page = pages.feature_page(viewer, feature, scope, not chosen.has_range, incident)
    values = {"title": feature, "page": page, "feature": feature, "tab": None, "pulse": beat}
    return render(request, "tabbed.html", **frame(viewer, chosen, scope, incident), **values)


@router.get("/monitors/{name}/sections/{section}")
def section(
    request: Request,
    viewer: ViewerDep,
    section: str,
    chosen: SelectionDep,
    incident: OptionalIncidentDep,
    row: str | None = None,
) -> str:
    beat, scope = _of_monitor(request, viewer), chosen.scope(viewer.job.settings.windowing, USUAL_RANGE)
    title, page = pages.section_page(viewer, section, scope, incident, row)
    values = {"title": title, "page": page, "tab": section, "pulse": beat}
    return render(request, "tabbed.html", **frame(viewer, chosen, scope, incident), **values)


@router.get("/row")
def look_up(daemon: DaemonDep, monitor: str, id: str) -> Response:
    name = viewer_of(monitor, daemon).job.name
    return RedirectResponse(f"/monitors/{quote(name)}/row?{urlencode({'id': id})}")


@router.get("/monitors/{name}/row")
def row(request: Request, viewer: ViewerDep, id: str) -> str:
    beat, explanation = _of_monitor(request, viewer), api.one_row(viewer, id)
    values = Table(["feature", "value"], list(explanation["features"].items()), "Inputs")
    time = viewer.job.settings.windowing.show_time(datetime.fromisoformat(explanation["time"]))
    page = pages.Page(time, [*explanation_blocks(explanation), values])
    return render(request, "row.html", **links(viewer, {}), id=explanation["id"], page=page, pulse=beat)


@router.get("/incidents")
def incident_list(request: Request, daemon: DaemonDep, wanted: api.FilterDep) -> str:
    beat, found = pulse(daemon, None), wanted.apply(daemon)[::-1]
    rows: list[Any] = []
    for one in (one for one in found[:LISTED_INCIDENTS] if one.monitor in daemon.jobs):
        windowing = daemon.jobs[one.monitor].settings.windowing
        number, severity, state, summary = tables.incidents([one], windowing).rows[0]
        rows.append([number, one.monitor, severity, state, windowing.show(one.onset), summary])
    table = Table(["incident", "monitor", "severity", "state", "since", "what happened"], rows)
    query = urlencode({name: value for name, value in vars(wanted).items() if value} | {"format": "csv"})
    return render(
        request, "incidents.html", table=table, count=len(found), wanted=wanted, export=query, pulse=beat
    )


@router.get("/incidents/{number}")
def incident(request: Request, incident: IncidentDep, daemon: DaemonDep) -> str:
    viewer = viewer_of(incident.monitor, daemon)
    beat, page = _of_monitor(request, viewer), pages.incident_page(viewer, incident)
    until = (
        incident.silenced_until if not incident.resolved and incident.is_silenced(datetime.now(UTC)) else None
    )
    silenced = until and viewer.job.settings.windowing.show_time(until)
    values = links(viewer, {"incident": incident.id} if incident.series_id else {})
    return render(
        request, "incident.html", **values, incident=incident, page=page, silenced=silenced, pulse=beat
    )


@router.get("/static/vega.js")
def vega() -> Response:
    return Response(_vega_bundle(), media_type="text/javascript", headers={"Cache-Control": "max-age=86400"})


@cache
def _vega_bundle() -> str:
    import vl_convert

    return vl_convert.javascript_bundle()  # type: ignore[call-arg]
