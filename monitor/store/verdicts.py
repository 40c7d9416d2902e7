"""How far each check has come, what it said of each window, and what it remembers."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, delete, select, update

from monitor.store import tables as t
from monitor.store.database import upsert

JUDGED, WAITING = "judged", "waiting for labels"
INPUTS_JUDGED = f"inputs judged; {WAITING}"


class Pass(NamedTuple):
    check: str
    labels: bool


class Progress(NamedTuple):
    seen: datetime  # the end of the last window that the check was given
    judged: datetime | None  # and of the last one that it could judge


def progress(connection: Connection, monitor: int | None = None) -> dict[int, dict[Pass, Progress]]:
    """By monitor."""
    query, found = select(t.progress), dict[int, dict[Pass, Progress]]()
    for row in connection.execute(query if monitor is None else query.filter_by(monitor_id=monitor)):
        found.setdefault(row.monitor_id, {})[Pass(row.check, row.labels)] = Progress(row.seen, row.judged)
    return found


def set_progress(connection: Connection, monitor: int, passes: Mapping[Pass, Progress]) -> None:
    connection.execute(delete(t.progress).filter_by(monitor_id=monitor))
    if rows := [{"monitor_id": monitor} | key._asdict() | value._asdict() for key, value in passes.items()]:
        connection.execute(t.progress.insert(), rows)


def rewind(
    connection: Connection, monitor: int, start: datetime, rows_too: bool, also: Sequence[str] = ()
) -> None:
    """Have the labels from `start` on judged again: `also` by these checks, or the `rows_too` by all."""
    c = t.progress.c
    query = update(t.progress).where(c.monitor_id == monitor, c.seen > start).values(seen=start)
    connection.execute(query if rows_too else query.where(c.labels | c.check.in_(also)))


def save(connection: Connection, monitor: int, verdicts: Mapping[tuple[datetime, str], str]) -> None:
    """By a window's start and a check."""
    rows = [
        {"monitor_id": monitor, "start": start, "check": check, "verdict": text}
        for (start, check), text in verdicts.items()
    ]
    insert = upsert(connection, t.verdicts)
    if rows:
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=t.verdicts.primary_key, set_={"verdict": insert.excluded.verdict}
            ),
            rows,
        )


def load(
    connection: Connection, monitor: int, since: datetime | None = None, until: datetime | None = None
) -> dict[datetime, dict[str, str]]:
    c, found = t.verdicts.c, dict[datetime, dict[str, str]]()
    query = select(c.start, c.check, c.verdict).filter_by(monitor_id=monitor)
    query = query.where(*([c.start >= since] if since else []), *([c.start < until] if until else []))
    for start, check, verdict in connection.execute(query):
        found.setdefault(start, {})[check] = verdict
    return found


def latest(connection: Connection, monitor: int, check: str) -> str | None:
    c = t.verdicts.c
    query = select(c.verdict).filter_by(monitor_id=monitor, check=check).order_by(c.start.desc()).limit(1)
    return connection.scalar(query)


def states(connection: Connection, monitor: int) -> dict[str, bytes]:
    query = select(t.check_states.c.check, t.check_states.c.data).filter_by(monitor_id=monitor)
    return {row.check: row.data for row in connection.execute(query)}


def save_state(connection: Connection, monitor: int, check: str, data: bytes) -> None:
    connection.execute(delete(t.check_states).filter_by(monitor_id=monitor, check=check))
    connection.execute(t.check_states.insert(), {"monitor_id": monitor, "check": check, "data": data})
