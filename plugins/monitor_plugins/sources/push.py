"""Rows that clients POST to the HTTP API."""

from collections.abc import Iterator
from typing import ClassVar

from monitor.contracts import Batch, Request, Source


class Push(Source, frozen=True):
    """Opens `/api/v1/monitors/NAME/STREAM`. The API stores the rows, so there is nothing to pull."""

    accepts_push: ClassVar[bool] = True

    def read(self, request: Request) -> Iterator[Batch]:
        return iter(())
