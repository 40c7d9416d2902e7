"""What a request names: the daemon, a monitor or an incident. An unknown one is a 404."""

from datetime import timedelta
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from pydantic import Field

from monitor.contracts import Duration
from monitor.core.errors import InputError, nearest
from monitor.core.incidents import Incident
from monitor.daemon import Daemon
from monitor.store import incidents
from monitor.viewing import Viewer


def _daemon(request: Request) -> Daemon:
    return request.app.state.daemon


Running = Annotated[Daemon, Depends(_daemon)]


def viewer_of(name: str, daemon: Running) -> Viewer:
    if name not in daemon.jobs:
        raise HTTPException(404, f'No monitor "{name}". {nearest(name, daemon.jobs)}')
    return Viewer(daemon.jobs[name], daemon.db)


def _incident(number: int, daemon: Running) -> Incident:
    try:
        with daemon.db.read() as connection:
            return incidents.get(connection, number)
    except InputError as error:
        raise HTTPException(404, str(error)) from error


def _incident_if_asked(daemon: Running, incident: int | None = None) -> Incident | None:
    return None if incident is None else _incident(incident, daemon)


Named = Annotated[Viewer, Depends(viewer_of)]
Numbered = Annotated[Incident, Depends(_incident)]
Around = Annotated[Incident | None, Depends(_incident_if_asked)]
Length = Annotated[Duration, Field(le=timedelta(days=36_500))]
