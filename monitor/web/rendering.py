"""A page's template, with what every page's header needs."""

from typing import Any

from starlette.requests import Request

from monitor.reports.drawing import templates


def render(request: Request, template: str, **values: Any) -> str:
    role, here = request.scope.get("role"), f"{request.url.path}?{request.url.query}".rstrip("?")
    # Who has not signed in is not told which monitors there are.
    monitors = list(request.app.state.daemon.jobs) if role else []
    usual = {"role": role, "here": here, "monitors": monitors, "name": "", "pulse": "", "features": []}
    return templates().get_template(template).render(usual | values)
