"""The JSON API, at /api/v1."""

import csv
import io
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import AwareDatetime, BeforeValidator, Field
from pydantic_core import from_json
from starlette.concurrency import run_in_threadpool

from monitor import records
from monitor.contracts import Duration
from monitor.core.blocks import Block, Text, to_json
from monitor.core.durations import parse_duration
from monitor.core.errors import InputError, NotApplicable, nearest
from monitor.core.incidents import Incident
from monitor.core.inputs import require_columns
from monitor.core.row_story import tell
from monitor.core.values import match_names, table_of_records
from monitor.daemon import Daemon
from monitor.polling import register
from monitor.reports.building import Part, build_part, load_sections, section_names
from monitor.store import inbox, incidents, monitors
from monitor.store.packing import pack_table
from monitor.viewing import Viewer
from monitor.web import pages

MAX_PUSHED_ROWS, MAX_PUSHED_CELLS = 100_000, 20_000_000

router = APIRouter(prefix="/api/v1")
# Sections refit models; one at a time leaves the processor to the monitors.
_one_section = threading.Lock()


def _daemon(request: Request) -> Daemon:
    daemon: Daemon = request.app.state.daemon
    return daemon


Running = Annotated[Daemon, Depends(_daemon)]


def _viewer(name: str, daemon: Running) -> Viewer:
    if name not in daemon.jobs:
        raise HTTPException(404, f'No monitor "{name}". {nearest(name, daemon.jobs)}')
    return Viewer(daemon.jobs[name], daemon.db)


def find_incident(number: int, daemon: Running) -> Incident:
    try:
        with daemon.db.read() as connection:
            return incidents.get(connection, number)
    except InputError as error:
        raise HTTPException(404, str(error)) from error


Named = Annotated[Viewer, Depends(_viewer)]
Numbered = Annotated[Incident, Depends(find_incident)]
Length = Annotated[Duration, Field(le=timedelta(days=36_500))]


@router.get("/monitors")
def list_monitors(daemon: Running) -> Any:
    """Each monitor's health, open incidents, freshness and recent loss."""
    return pages.overview(daemon)


@router.get("/monitors/{name}/history")
def history(
    viewer: Named,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    format: Literal["json", "csv"] = "json",
) -> Response:
    """One entry per window."""
    with viewer.db.read() as connection:
        entries = records.history_entries(connection, viewer.job.settings, since, until)
    if format == "json":
        return JSONResponse(entries)
    plain = ["start", "end", "version", "rows", "labelled", "loss", "base_loss"]
    nested = [
        (part, key)
        for part in ("metrics", "contributions")
        for key in dict.fromkeys(k for e in entries for k in e[part])
    ]
    header = [*plain, *(key if part == "metrics" else f"contribution: {key}" for part, key in nested)]
    rows = ([*(e[key] for key in plain), *(e[part].get(key) for part, key in nested)] for e in entries)
    return _csv("history", header, rows)


@router.get("/monitors/{name}/page")
def monitor_blocks(
    viewer: Named, range: Length | None = None, segment: str | None = None, search: str = ""
) -> Any:
    """The monitor's page, as blocks of text, tables and Vega-Lite charts."""
    return to_json(monitor_page(viewer, range, segment, search))


@router.get("/monitors/{name}/sections/{section}")
def section_blocks(
    viewer: Named,
    section: str,
    daemon: Running,
    period: Length = timedelta(days=7),
    incident: int | None = None,
    row: str | None = None,
) -> Any:
    """One report section, as blocks: `period` against the reference, or around an `incident`."""
    return to_json(
        vars(section_part(viewer, section, period, incident and find_incident(incident, daemon), row))
    )


@router.get("/monitors/{name}/row")
def one_row(viewer: Named, id: str) -> Any:
    """A row's prediction and loss, split by feature, and its reason codes."""
    try:
        return tell(*viewer.row(id))
    except InputError as error:
        raise HTTPException(404, str(error)) from error


@router.get("/monitors/{name}/rejected")
def rejected(viewer: Named, limit: Annotated[int, Query(ge=1, le=100_000)] = 100) -> Any:
    """Rows that were set aside, the newest first."""
    with viewer.db.read() as connection:
        status = monitors.find(connection, viewer.job.name)
        return inbox.rejected(connection, status.id, limit) if status else []


@router.post("/monitors/{name}/{stream}")
async def push(viewer: Named, stream: Literal["predictions", "labels", "reference"], request: Request) -> Any:
    """Store a JSON list of rows, or one object per line. The answer comes once they are stored."""
    source = viewer.job.sources.get(stream)
    if not (source and source.accepts_push):
        raise HTTPException(409, f"To push {stream}, set `{stream}: {{type: push}}` for this monitor.")
    return {"stored": await run_in_threadpool(_store_push, viewer, stream, await request.body())}


@router.get("/incidents")
def list_incidents(
    daemon: Running,
    monitor: str | None = None,
    state: Literal["open", "resolved"] | None = None,
    format: Literal["json", "csv"] = "json",
) -> Response:
    """Incidents, oldest first."""
    with daemon.db.read() as connection:
        found = incidents.find(connection, only_open=state == "open")
    entries = [i.to_json() for i in found if monitor in (None, i.monitor) and state in (None, i.state)]
    if format == "json":
        return JSONResponse(entries)
    header = [
        "id",
        "monitor",
        "check",
        "severity",
        "state",
        "onset",
        "detected",
        "resolved",
        "segment",
        "summary",
    ]
    rows = ([*(e[key] for key in header), *(e["culprits"] or [{}])[0].values()] for e in entries)
    return _csv("incidents", [*header, "feature", "loss_change"], rows)


@router.get("/incidents/{number}")
def one_incident(incident: Numbered) -> Any:
    return incident.to_json()


@router.get("/incidents/{number}/page")
def incident_blocks(incident: Numbered, daemon: Running) -> Any:
    """The incident's page, as blocks."""
    return to_json(incident_page(incident, daemon))


@router.post("/incidents/{number}/acknowledge")
def acknowledge(incident: Numbered, number: int, daemon: Running) -> Any:
    """Mark it as being looked at."""
    with daemon.db.write() as connection:
        return records.acknowledge(connection, number).to_json()


@router.post("/incidents/{number}/silence")
def silence(
    incident: Numbered,
    number: int,
    daemon: Running,
    duration: Annotated[timedelta, BeforeValidator(parse_duration), Body(embed=True)] = timedelta(days=1),
) -> Any:
    """Hold back its notifications for a `duration` such as "4h"; "0s" ends a silence."""
    with daemon.db.write() as connection:
        return records.silence(connection, number, duration).to_json()


@router.post("/incidents/{number}/accept")
def accept(incident: Numbered, number: int, daemon: Running) -> Any:
    """End it, and take its level as the new normal."""
    with daemon.db.write() as connection:
        return records.accept(connection, number).to_json()


def monitor_page(viewer: Viewer, shown: timedelta | None, segment: str | None, search: str) -> list[Block]:
    try:
        return pages.monitor_page(viewer.view(shown or timedelta(days=3650), shown, segment=segment), search)
    except NotApplicable as reason:
        return [Text(str(reason), note=True)]


def incident_page(incident: Incident, daemon: Daemon) -> list[Block]:
    viewer = _viewer(incident.monitor, daemon)
    blocks: list[Block] = [
        pages.incident_facts(incident, viewer.job.settings.windowing),
        Text(incident.summary),
    ]
    with suppress(NotApplicable):
        blocks += pages.incident_page(viewer.view(incident=incident, segment=incident.segment), incident)
    return blocks


def section_part(viewer: Viewer, name: str, period: timedelta, incident: Any, row: str | None) -> Part:
    if name not in section_names():
        raise HTTPException(404, f'No section "{name}". {nearest(name, section_names())}')
    [(_, section)] = load_sections([name], viewer.job.folder)
    try:
        view = viewer.view(period, shown=13 * period, incident=incident or None, row=row)
    except NotApplicable as reason:
        return Part(name, section.title, [Text(str(reason), note=True)])
    with _one_section:
        return build_part(name, section, view)


def _store_push(viewer: Viewer, stream: str, body: bytes) -> int:
    listed = body.lstrip().startswith(b"[")
    try:
        rows = from_json(body) if listed else [from_json(line) for line in body.splitlines() if line.strip()]
    except ValueError as error:
        raise InputError(f"The body is not a JSON list, nor one JSON object per line: {error}.") from error
    if not all(isinstance(row, dict) for row in rows):
        raise InputError("Each row must be a JSON object.")
    if len(rows) > MAX_PUSHED_ROWS or len(rows) * len(set().union(*rows)) > MAX_PUSHED_CELLS:
        raise HTTPException(
            413, f"Send at most {MAX_PUSHED_ROWS:,} rows and {MAX_PUSHED_CELLS:,} cells at a time."
        )
    if not rows:
        return 0
    table, columns = table_of_records(rows), viewer.job.settings.columns
    keys = {"predictions": [columns.id, columns.time], "labels": [columns.id, columns.label]}.get(stream, [])
    needed = [name for name in keys if name]
    require_columns(match_names(table.column_names, needed), needed, "The batch")
    monitor, data = viewer.job.id or register(viewer.job, viewer.db).id, pack_table(table)
    with viewer.db.write() as connection:
        inbox.push(connection, monitor, stream, len(rows), data)
    return len(rows)


def _csv(name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Response:
    def inert(cell: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell

    csv.writer(text := io.StringIO()).writerows([inert(cell) for cell in row] for row in (header, *rows))
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(text.getvalue(), media_type="text/csv", headers=headers)
