"""What a request names: the daemon, a monitor or an incident. An unknown one is a 404."""

from typing import Annotated

from fastapi import Depends, HTTPException, Request

from monitor.core.errors import InputError, nearest
from monitor.core.incidents import Incident
from monitor.daemon import Daemon
from monitor.reports.view_loader import Viewer
from monitor.store import incidents


def _daemon(request: Request) -> Daemon:
    return request.app.state.daemon


DaemonDep = Annotated[Daemon, Depends(_daemon)]


def viewer_of(name: str, daemon: DaemonDep) -> Viewer:
    if name not in daemon.jobs:
        raise HTTPException(404, f'No monitor "{name}". {nearest(name, daemon.jobs)}')
    return Viewer(daemon.jobs[name], daemon.db)


def _incident(number: int, daemon: DaemonDep) -> Incident:
    try:
        with daemon.db.read() as connection:
            return incidents.get(connection, number)
    except InputError as error:
        raise HTTPException(404, str(error)) from error


def _incident_if_asked(daemon: DaemonDep, incident: int | None = None) -> Incident | None:
    return None if incident is None else _incident(incident, daemon)


ViewerDep = Annotated[Viewer, Depends(viewer_of)]
IncidentDep = Annotated[Incident, Depends(_incident)]
OptionalIncidentDep = Annotated[Incident | None, Depends(_incident_if_asked)]
