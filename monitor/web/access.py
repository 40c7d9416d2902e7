"""Who may read and write, and how much they may send."""

import base64
import hmac
import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monitor.config.settings import Settings
from monitor.core.errors import InputError

MAX_BODY_BYTES = 32 << 20
TOO_LARGE = f"The body is larger than {MAX_BODY_BYTES >> 20} MiB. Send smaller batches."
PROBES = ("/healthz", "/readyz")
# Not the reference, which says what is normal, and which a service has no need to change.
PUSH_PATH = re.compile(r"/api/v1/monitors/([^/]+)/(?:predictions|labels)")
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
        is_guarded = scope["type"] == "http" and scope["path"] not in PROBES
        if is_guarded and (refusal := _refusal(scope, self._settings())):
            ask = {"WWW-Authenticate": 'Basic realm="Shapley Monitor"'} if refusal[0] == 401 else {}
            app = JSONResponse({"detail": refusal[1]}, refusal[0], ask)
        await app(scope, counted, with_headers)


def _refusal(scope: Scope, settings: Settings) -> tuple[int, str] | None:
    headers, writes = Headers(scope=scope), scope["method"] not in ("GET", "HEAD")
    host = headers.get("host", "")
    public = urlsplit(settings.url).netloc
    tokens = settings.tokens
    # A page on another site can make the browser send requests here, with any saved password.
    origin = headers.get("origin")
    foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    followed_link = not writes and headers.get("sec-fetch-dest") == "document"
    if (origin and origin.partition("://")[2] not in (host, public)) or (foreign and not followed_link):
        return 403, "Requests from other sites are refused."
    if tokens.are_set:
        given = _token(headers.get("authorization", ""))
        may_read, may_write = _matches(given, tokens.read), _matches(given, tokens.write)
        may_push = [name for name, token in tokens.push.items() if _matches(given, token)]
        if not (may_read or may_write or may_push):
            return 401, "Send a token, as `Authorization: Bearer` or as a browser's password."
        pushed = PUSH_PATH.fullmatch(scope["path"]) if scope["method"] == "POST" else None
        if not (may_write or (may_read and not writes) or (pushed and pushed[1] in may_push)):
            limit = " This one only pushes predictions and labels to its own monitor." * bool(may_push)
            return 403, f"This needs the {'write' if writes else 'read'} token.{limit}"
    # A site can also point its own name at 127.0.0.1, but the Host header then gives it away.
    elif host != public and not is_loopback(host.rpartition(":")[0].strip("[]") or host):
        return 403, "Unknown host name. Use 127.0.0.1, or set public_url."
    length = headers.get("content-length", "")
    return (413, TOO_LARGE) if length.isdecimal() and int(length) > MAX_BODY_BYTES else None


def _token(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.encode() if scheme.lower() == "bearer" else b""


def _matches(given: bytes, token: SecretStr | None) -> bool:
    return token is not None and hmac.compare_digest(given, token.get_secret_value().encode())
