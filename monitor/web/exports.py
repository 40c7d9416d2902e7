"""Histories and incidents as CSV."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from fastapi import Response

HISTORY_COLUMNS = ("start", "end", "version", "rows", "labelled", "loss", "base_loss")
INCIDENT_COLUMNS = (
    "id", "monitor", "check", "severity", "state", "onset", "detected", "resolved", "segment", "summary",
    "feature", "loss_change", "cause", "estimated", "wrong_decisions", "cost",
)  # fmt: skip


def history_csv(entries: Sequence[dict[str, Any]]) -> Response:
    metrics = dict.fromkeys(name for entry in entries for name in entry["metrics"])
    features = dict.fromkeys(name for entry in entries for name in entry["contributions"])
    header = [*HISTORY_COLUMNS, *metrics, *(f"contribution: {name}" for name in features)]
    rows = [
        [
            *map(entry.get, HISTORY_COLUMNS),
            *map(entry["metrics"].get, metrics),
            *map(entry["contributions"].get, features),
        ]
        for entry in entries
    ]
    return _csv("history", [header, *rows])


def incidents_csv(entries: Sequence[dict[str, Any]]) -> Response:
    """With each incident's first culprit."""
    flat = [next(iter(entry["culprits"]), {}) | entry for entry in entries]
    return _csv("incidents", [INCIDENT_COLUMNS, *(list(map(entry.get, INCIDENT_COLUMNS)) for entry in flat)])


def _csv(name: str, rows: Sequence[Sequence[Any]]) -> Response:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(text.getvalue(), media_type="text/csv", headers=headers)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
