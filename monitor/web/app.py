"""The web application, and the server that runs it beside the scheduler."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException

from monitor.core.errors import InputError, describe
from monitor.daemon import Daemon
from monitor.web import api, dashboard, sessions
from monitor.web.access import Guard, is_page, require_tokens
from monitor.web.metrics import PromptScrapes
from monitor.web.rendering import render


def create_app(daemon: Daemon) -> FastAPI:
    # No Swagger page: it would load its scripts from the internet.
    app = FastAPI(
        title="Shapley Monitor",
        version=version("shapley-monitor"),
        docs_url=None,
        redoc_url=None,
        openapi_url="/api/v1/openapi.json",
    )
    app.state.daemon = daemon
    scrapes = PromptScrapes()

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """Prometheus metrics."""
        return Response(
            scrapes.get(daemon.settings, daemon.db, daemon.errors), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The process is up."""
        return {"status": "ok"}

    @app.get("/readyz", response_model=dict[str, str])
    def readyz() -> Response:
        """The store answers. Open to all, so it says nothing more."""
        try:
            with daemon.db.read() as connection:
                connection.execute(select(1))
        except SQLAlchemyError:
            return JSONResponse({"status": "the store is not available"}, 503)
        return JSONResponse({"status": "ok"})

    app.include_router(api.router)
    app.include_router(dashboard.router)
    app.include_router(sessions.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in (HTTPException, InputError, RequestValidationError, SQLAlchemyError):
        app.add_exception_handler(kind, _problem)
    app.add_middleware(Guard, settings=lambda: daemon.settings)
    return app


def _problem(request: Request, error: Exception) -> Response:
    status, detail = 422, describe(error)
    if isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
        detail = "There is nothing at this address." if detail == "Not Found" else detail
    elif isinstance(error, RequestValidationError):
        detail = " ".join(f"{one['loc'][-1]}: {one['msg']}." for one in error.errors()[:5])
    elif isinstance(error, SQLAlchemyError):
        status, detail = 503, "The store is not available. Nothing was changed; try again."
    if not is_page(request):
        return JSONResponse({"detail": detail}, status)
    return HTMLResponse(render(request, "problem.html", detail=detail), status)


@contextmanager
def serving(daemon: Daemon) -> Iterator[None]:
    """Serve on a thread. The port is bound first, so that a clash is a plain error."""
    require_tokens(daemon.settings)
    host, port = daemon.settings.address
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {daemon.settings.listen}: {error.strerror}. Set another `listen`."
        ) from error
    # Inherited by each connection; without it, every small answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    options = uvicorn.Config(
        create_app(daemon),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(options)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(10)
        listener.close()
