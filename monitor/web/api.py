"""The routes of the JSON API, at /api/v1."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, HTTPException, Query, Request
from pydantic import AwareDatetime, BeforeValidator
from starlette.concurrency import run_in_threadpool

from monitor.core.blocks import to_json
from monitor.core.data.durations import parse_duration
from monitor.core.errors import InputError
from monitor.core.presentation.row_explanation import explain_row
from monitor.reports import records
from monitor.store import incidents
from monitor.web import exports, pages, schemas
from monitor.web.lookups import DaemonDep, IncidentDep, Length, OptionalIncidentDep, ViewerDep, viewer_of
from monitor.web.overview import cards
from monitor.web.pushing import store_push

Format = Literal["json", "csv"]
router = APIRouter(prefix="/api/v1")


@router.get("/monitors", response_model=list[schemas.Monitor])
def list_monitors(daemon: DaemonDep) -> Any:
    """Each monitor's health, open incidents, freshness and recent loss."""
    return cards(daemon)


@router.get("/monitors/{name}/history", response_model=list[schemas.HistoryEntry])
def history(
    viewer: ViewerDep,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    format: Format = "json",
) -> Any:
    """One entry per window."""
    with viewer.db.read() as connection:
        entries = records.history_entries(connection, viewer.job.settings, since, until)
    return entries if format == "json" else exports.history_csv(entries)


@router.get("/monitors/{name}/versions", response_model=list[schemas.VersionVerdict])
def versions(viewer: ViewerDep) -> Any:
    """Each version's loss against that of the last sound one, oldest first."""
    with viewer.db.read() as connection:
        return records.version_verdicts(connection, viewer.job.settings)


@router.get("/monitors/{name}/page", response_model=list[schemas.Block])
def monitor_blocks(
    viewer: ViewerDep, range: Length | None = None, segment: str | None = None, search: str = ""
) -> Any:
    """The monitor's page, as blocks of text, tables and Vega-Lite charts."""
    return to_json(pages.monitor_page(viewer, range, segment, search))


@router.get("/monitors/{name}/sections/{section}", response_model=schemas.Section)
def section_blocks(
    viewer: ViewerDep,
    section: str,
    incident: OptionalIncidentDep,
    period: Length = timedelta(days=7),
    row: str | None = None,
) -> Any:
    """One report section, as blocks: `period` against the reference, or around an `incident`."""
    return to_json(vars(pages.section_page(viewer, section, period, incident, row)))


@router.get("/monitors/{name}/row", response_model=schemas.Explanation)
def one_row(viewer: ViewerDep, id: str) -> Any:
    """A row's prediction and loss, split by feature, and its reason codes."""
    try:
        return explain_row(*viewer.row(id))
    except InputError as error:
        raise HTTPException(404, str(error)) from error


@router.get("/monitors/{name}/rejected", response_model=list[schemas.RejectedRow])
def rejected(viewer: ViewerDep, limit: Annotated[int, Query(ge=1, le=100_000)] = 100) -> Any:
    """Rows that were set aside, the newest first."""
    with viewer.db.read() as connection:
        return records.rejected_rows(connection, viewer.job.name, limit)


@router.post(
    "/monitors/{name}/{stream}",
    response_model=schemas.Stored,
    openapi_extra={"requestBody": schemas.PUSH_BODY},
)
async def push(
    viewer: ViewerDep, stream: Literal["predictions", "labels", "reference"], request: Request
) -> Any:
    """Store a JSON list of rows, or one object per line. The answer comes once they are stored."""
    source = viewer.job.sources.get(stream)
    if not (source and source.accepts_push):
        raise HTTPException(409, f"To push {stream}, set `{stream}: {{type: push}}` for this monitor.")
    body = await request.body()
    return {
        "stored": await run_in_threadpool(store_push, viewer.job, viewer.db, stream, body, request.headers)
    }


@router.get("/incidents", response_model=list[schemas.Incident])
def list_incidents(
    daemon: DaemonDep,
    monitor: str | None = None,
    state: Literal["open", "resolved"] | None = None,
    format: Format = "json",
) -> Any:
    """Incidents, oldest first."""
    with daemon.db.read() as connection:
        entries = [incident.to_json() for incident in incidents.find(connection, monitor, state=state)]
    return entries if format == "json" else exports.incidents_csv(entries)


@router.get("/incidents/{number}", response_model=schemas.Incident)
def one_incident(incident: IncidentDep) -> Any:
    return incident.to_json()


@router.get("/incidents/{number}/page", response_model=list[schemas.Block])
def incident_blocks(incident: IncidentDep, daemon: DaemonDep) -> Any:
    """The incident's page, as blocks."""
    return to_json(pages.incident_page(viewer_of(incident.monitor, daemon), incident))


@router.post("/incidents/{number}/acknowledge", response_model=schemas.Incident)
def acknowledge(incident: IncidentDep, daemon: DaemonDep) -> Any:
    """Mark it as being looked at."""
    with daemon.db.write() as connection:
        return records.acknowledge(connection, incident.id).to_json()


@router.post("/incidents/{number}/silence", response_model=schemas.Incident)
def silence(
    incident: IncidentDep,
    daemon: DaemonDep,
    duration: Annotated[timedelta, BeforeValidator(parse_duration), Body(embed=True)] = timedelta(days=1),
) -> Any:
    """Hold back its notifications for a `duration` such as "4h"; "0s" ends a silence."""
    with daemon.db.write() as connection:
        return records.silence(connection, incident.id, duration).to_json()


@router.post("/incidents/{number}/accept", response_model=schemas.Incident)
def accept(incident: IncidentDep, daemon: DaemonDep) -> Any:
    """End it, and take its level as the new normal."""
    with daemon.db.write() as connection:
        return records.accept(connection, incident.id).to_json()
