"""Signing in. The cookie is signed with the token, so it holds no secret and ends when the token changes."""

import hmac
import time
from typing import Literal
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import SecretStr

from monitor.config.settings import Tokens
from monitor.web.lookups import DaemonDep
from monitor.web.rendering import render

Role = Literal["write", "read"]
ROLES: tuple[Role, ...] = ("write", "read")
COOKIE, LIFETIME_SECONDS = "shapley_monitor_session", 7 * 86_400
SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"

router = APIRouter(include_in_schema=False)


def matches(given: bytes, token: SecretStr | None) -> bool:
    return token is not None and hmac.compare_digest(given, token.get_secret_value().encode())


def role_of_token(given: bytes, tokens: Tokens) -> Role | None:
    return next((role for role in ROLES if matches(given, getattr(tokens, role))), None)


def role_of_cookie(cookie: str, tokens: Tokens) -> Role | None:
    until = cookie.partition(".")[0]
    for role in ROLES:
        token = getattr(tokens, role)
        if token and hmac.compare_digest(cookie.encode(), _signed(until, token).encode()):
            return role if int(until) > time.time() else None
    return None


def _signed(until: str, token: SecretStr) -> str:
    return f"{until}.{hmac.new(token.get_secret_value().encode(), until.encode(), 'sha256').hexdigest()}"


@router.get(SIGN_IN)
def form(request: Request, next: str = "/") -> Response:
    return HTMLResponse(render(request, "sign_in.html", next=next, problem=""))


@router.post(SIGN_IN)
async def sign_in(request: Request, daemon: DaemonDep, next: str = "/") -> Response:
    given, tokens = parse_qs(await request.body()).get(b"token", [b""])[0].strip(), daemon.settings.tokens
    if (role := role_of_token(given, tokens)) is None:
        problem = "That is neither the read token nor the write token."
        return HTMLResponse(render(request, "sign_in.html", next=next, problem=problem), 403)
    # Whatever `next` holds, it stays a path on this site.
    response = RedirectResponse("/" + next.lstrip("/"), 303)
    cookie = _signed(str(int(time.time()) + LIFETIME_SECONDS), getattr(tokens, role))
    secure = daemon.settings.url.startswith("https:")
    response.set_cookie(COOKIE, cookie, LIFETIME_SECONDS, httponly=True, samesite="lax", secure=secure)
    return response


@router.post(SIGN_OUT)
def sign_out() -> Response:
    response = RedirectResponse(SIGN_IN, 303)
    response.delete_cookie(COOKIE)
    return response
