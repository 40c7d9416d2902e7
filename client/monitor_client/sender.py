"""Posts one batch to the monitor."""

from __future__ import annotations

from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener, getproxies_environment

TIMEOUT_SECONDS = 30
# The monitor is up, and the token is good, but it will not have this batch.
REFUSALS = (400, 413, 422)


class Refused(Exception):
    """Sending it again would not help, until the monitor's settings change."""


class NotSent(Exception):
    """It may go through later."""


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would lose the rows, and might take the token elsewhere."""

    def redirect_request(self, *arguments: object, **options: object) -> None:
        return None


class Sender:
    def __init__(self, endpoint: str, token: str | None) -> None:
        self.endpoint = endpoint
        self._headers = {"Content-Type": "application/x-ndjson", "Monitor-Columns": "client"}
        self._headers.update({"Authorization": f"Bearer {token}"} if token else {})
        # Only the environment's proxies: asking macOS for its own crashes a forked process.
        self._opener = build_opener(_NoRedirects, ProxyHandler(getproxies_environment()))

    def send(self, stream: str, key: str, body: bytes) -> None:
        request = Request(f"{self.endpoint}/{stream}", body, {**self._headers, "Idempotency-Key": key})
        try:
            try:
                self._opener.open(request, timeout=TIMEOUT_SECONDS).close()
            except HTTPError as answer:
                with answer:
                    reason = f"HTTP {answer.code}: {answer.read(500).decode(errors='replace')}"
                raise (Refused if answer.code in REFUSALS else NotSent)(reason) from None
        except (OSError, HTTPException) as error:
            raise NotSent(str(error)) from None
