"""The history: one row per series and window."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, delete, func, literal_column, select, tuple_

from monitor.core.stats.window import Window
from monitor.store import formats
from monitor.store import tables as t


@dataclass(frozen=True)
class Span:
    """A series that has windows, and the first and last of them."""

    id: int
    monitor_id: int
    version: str
    names: list[str]
    first: datetime
    last: datetime


def save(
    connection: Connection, series: int, names: Sequence[str], window: Window, last_row: datetime
) -> None:
    place, contributions = {"series_id": series, "start": window.start}, window.contributions
    values = {
        name: getattr(window, name)
        for name in ("end", "rows", "labelled", "loss", "base_loss", "unusable", "selection")
    }
    values |= {
        "last_row": last_row,
        "metrics": window.metrics,
        "notes": window.notes,
        "shares": None if contributions is None else contributions.astype("<f8").tobytes(),
    }
    connection.execute(t.windows.insert(), place | values)
    connection.execute(t.window_stats.insert(), place | {"data": formats.dump(window)})
    if contributions is not None:
        rows = zip(names, contributions.tolist(), strict=True)
        connection.execute(t.contributions.insert(), [place | {"feature": n, "value": v} for n, v in rows])


def remove(connection: Connection, series: Sequence[int], start: datetime) -> dict[int, Any]:
    """Delete one window of these series. Returns, by series, its `rows` and `labelled`."""
    c = t.windows.c
    query = delete(t.windows).where(c.series_id.in_(series), c.start == start)
    old = {row.series_id: row for row in connection.execute(query.returning(c.series_id, c.rows, c.labelled))}
    for series_id in old:
        for table in (t.window_stats, t.contributions):
            connection.execute(delete(table).filter_by(series_id=series_id, start=start))
    return old


def load(
    connection: Connection,
    series: int,
    since: datetime | None = None,
    until: datetime | None = None,
    *,
    first: int | None = None,
    last: int | None = None,
    labelled: bool = False,
    stats: bool = False,
) -> list[Window]:
    """Windows that start in [since, until), oldest first: all, or the `first` or `last` so many."""
    c = t.windows.c
    query = select(t.windows).where(c.series_id == series)
    if stats:
        same = (t.window_stats.c.series_id == c.series_id) & (t.window_stats.c.start == c.start)
        query = query.join(t.window_stats, same).with_only_columns(t.window_stats.c.data)
    if since:
        query = query.where(c.start >= since)
    if until:
        query = query.where(c.start < until)
    if labelled:  # A literal, or the partial index would not be used.
        query = query.where(c.labelled > literal_column("0"))
    query = query.order_by(c.start.desc() if last else c.start).limit(last or first)
    rows = connection.execute(query).all()[:: -1 if last else 1]
    return [formats.read(Window, row.data) if stats else _light(row) for row in rows]


def of_monitor(
    connection: Connection,
    spans: Sequence[Span],
    since: datetime | None = None,
    until: datetime | None = None,
    *,
    first: int | None = None,
    last: int | None = None,
    stats: bool = False,
) -> dict[datetime, dict[int, Window]]:
    """As `load`, for several series: by start, oldest first, and then by series."""
    found: dict[datetime, dict[int, Window]] = {}
    for span in sorted(spans, key=lambda span: span.last if last else span.first, reverse=bool(last)):
        if (since and span.last < since) or (until and span.first >= until):
            continue
        for window in load(connection, span.id, since, until, first=first, last=last, stats=stats):
            found.setdefault(window.start, {})[span.id] = window
        starts = sorted(found)[-last:] if last else sorted(found)[:first]
        found = {start: found[start] for start in starts}
        # With enough windows, further series matter only where they share one of these.
        if len(starts) == last:
            since = starts[0]
        elif len(starts) == first:
            until = starts[-1] + timedelta(seconds=1)
    return found


def _light(row: Row[Any]) -> Window:
    contributions = None if row.shares is None else np.frombuffer(row.shares, "<f8")
    counts = row.rows, row.labelled, row.loss, row.base_loss
    return Window(
        row.start, row.end, *counts, contributions, row.metrics, row.notes, row.unusable, row.selection
    )


def last_row(connection: Connection, series: Collection[int], start: datetime) -> datetime:
    c = t.windows.c
    query = select(func.max(c.last_row)).where(c.series_id.in_(series), c.start == start)
    return connection.execute(query).scalar_one()


def spans(connection: Connection, monitor: int | None = None) -> list[Span]:
    """In order of their last window, so that the current series comes last."""
    of_series = t.windows.c.series_id == t.series.c.id
    ends = [select(end(t.windows.c.start)).where(of_series).scalar_subquery() for end in (func.min, func.max)]
    query = select(t.series.c.id, t.series.c.monitor_id, t.series.c.version, t.series.c.features, *ends)
    if monitor is not None:
        query = query.where(t.series.c.monitor_id == monitor)
    found = [Span(*row) for row in connection.execute(query) if row[-1] is not None]
    return sorted(found, key=lambda span: (span.last, span.first, span.id))


def newest(connection: Connection, labelled: bool) -> dict[int, Window]:
    """By series: its newest window, or its newest with labels. One query, however many monitors."""
    inner = t.windows.alias()
    last = select(func.max(inner.c.start)).where(inner.c.series_id == t.series.c.id)
    if labelled:
        last = last.where(inner.c.labelled > literal_column("0"))
    wanted = select(t.series.c.id, last.scalar_subquery())
    query = select(t.windows).where(tuple_(t.windows.c.series_id, t.windows.c.start).in_(wanted))
    return {row.series_id: _light(row) for row in connection.execute(query)}
