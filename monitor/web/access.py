"""Who may read and write, and how much they may send."""

import base64
import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monitor.config.settings import Settings, Tokens
from monitor.core.errors import InputError
from monitor.web.sessions import COOKIE, SIGN_IN, SIGN_OUT, matches, role_of_cookie, role_of_token

MAX_BODY_BYTES = 32 << 20
TOO_LARGE = f"The body is larger than {MAX_BODY_BYTES >> 20} MiB. Send smaller batches."
PROBES = ("/healthz", "/readyz")
# Not the reference, which says what is normal, and which a service has no need to change.
PUSH_PATH = re.compile(r"/api/v1/monitors/([^/]+)/(?:predictions|labels)")
FOR_SIGNING_IN = (SIGN_IN, SIGN_OUT, "/static/dashboard.css", "/static/dashboard.js")
RESPONSE_HEADERS = {
    # Vega compiles its expressions, hence `unsafe-eval`; no script can come from the page itself.
    "Content-Security-Policy": "default-src 'self'; script-src 'self' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def require_tokens(settings: Settings) -> None:
    if not is_loopback(settings.address[0]) and not settings.tokens.are_set:
        raise InputError(
            f"Listening on {settings.listen} needs a token. Set tokens.read and tokens.write, such "
            "as `tokens: {read: '${MONITOR_READ_TOKEN}'}`, or listen on 127.0.0.1."
        )


class Guard:
    """ASGI middleware in front of everything."""

    def __init__(self, app: ASGIApp, settings: Callable[[], Settings]) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] == "http" and scope["path"] not in PROBES:
            request, settings = Request(scope), self._settings()
            scope["role"] = _role(request, settings.tokens)
            if refusal := _refusal(request, settings):
                app = _refused(request, *refusal)
        await app(scope, counted, with_headers)


def is_page(request: Request) -> bool:
    return not request.url.path.startswith("/api/") and request.url.path not in ("/metrics", "/pulse")


def _role(request: Request, tokens: Tokens) -> str | None:
    if not tokens.are_set:
        return "anyone"
    # A browser may still send the password that it was once given, so signing in comes first.
    signed_in = role_of_cookie(request.cookies.get(COOKIE, ""), tokens)
    return signed_in or role_of_token(_token(request.headers.get("authorization", "")), tokens)


def _refusal(request: Request, settings: Settings) -> tuple[int, str] | None:
    headers, role, path = request.headers, request.scope["role"], request.scope["path"]
    host, public = headers.get("host", ""), urlsplit(settings.url).netloc
    writes = request.method not in ("GET", "HEAD")
    # A page on another site can make the browser send requests here, with any saved password.
    origin = headers.get("origin")
    foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    followed_link = not writes and headers.get("sec-fetch-dest") == "document"
    if (origin and origin.partition("://")[2] not in (host, public)) or (foreign and not followed_link):
        return 403, "Requests from other sites are refused."
    # A site can also point its own name at 127.0.0.1, but the Host header then gives it away.
    if role == "anyone" and host != public and not is_loopback(host.rpartition(":")[0].strip("[]") or host):
        return 403, "Unknown host name. Use 127.0.0.1, or set public_url."
    given = _token(headers.get("authorization", ""))
    may_push = [name for name, token in settings.tokens.push.items() if matches(given, token)]
    pushed = PUSH_PATH.fullmatch(path) if request.method == "POST" else None
    if path not in FOR_SIGNING_IN and not (pushed and pushed[1] in may_push):
        if role is None and may_push:
            return 403, "This token only pushes predictions and labels to its own monitor."
        if role is None:
            return 401, "Send a token, as `Authorization: Bearer`, or sign in."
        if writes and role == "read":
            return 403, "This needs the write token."
    length = headers.get("content-length", "")
    return (413, TOO_LARGE) if length.isdecimal() and int(length) > MAX_BODY_BYTES else None


def _refused(request: Request, status: int, reason: str) -> Response:
    is_browser = "text/html" in request.headers.get("accept", "")
    if status == 401 and is_browser and request.method == "GET":
        here = f"{quote(request.scope['path'])}?{request.url.query}".rstrip("?")
        return RedirectResponse(f"{SIGN_IN}?{urlencode({'next': here})}", 303)
    if is_browser and is_page(request):
        return PlainTextResponse(reason, status)
    # A page's own request must not make the browser ask for a password.
    asks = status == 401 and "referer" not in request.headers
    return JSONResponse(
        {"detail": reason}, status, {"WWW-Authenticate": 'Basic realm="Shapley Monitor"'} if asks else {}
    )


def _token(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.encode() if scheme.lower() == "bearer" else b""
