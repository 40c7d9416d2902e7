"""Rows that clients POST to the HTTP API."""

from collections.abc import Iterator

from monitor.contracts import Batch, Request, Source
from monitor.core.data.presets import Preset


class Push(Source, frozen=True):
    """Opens `/api/v1/monitors/NAME/STREAM`. The API stores the rows, so there is nothing to pull."""

    accepts_push = True

    format: Preset | None = None

    def read(self, request: Request) -> Iterator[Batch]:
        return iter(())
