"""`monitor remove` and `monitor rename`."""

from typing import Any

from sqlalchemy import Connection, Row

from monitor.config.loading import build_notifiers
from monitor.config.settings import Settings
from monitor.core.errors import InputError, nearest
from monitor.pipeline.deliver import deliver
from monitor.store import incidents, monitors, outbox
from monitor.store.database import Database


def known_monitor(connection: Connection, name: str) -> Row[Any]:
    known = monitors.by_name(connection)
    if name not in known:
        raise InputError(f'The store has no monitor "{name}". {nearest(name, known)}')
    return known[name]


def remove(db: Database, settings: Settings, name: str) -> None:
    """Those who were told of an open incident first hear that it has ended."""
    with db.waiting_for(f"monitor {name}") as locked:
        with locked.write() as connection:
            monitor = known_monitor(connection, name).id
            incidents.end_all(connection, monitor)
        deliver(db, build_notifiers(settings), settings.url, retry_now=True)
        with locked.write() as connection:
            monitors.remove(connection, monitor)


def rename(db: Database, old: str, new: str) -> None:
    with db.waiting_for(f"monitor {old}") as locked, locked.write() as connection:
        monitor, taken = known_monitor(connection, old).id, monitors.find(connection, new)
        if taken:
            raise InputError(
                f'The store already has a monitor "{new}". To replace it, run `monitor remove {new}` first.'
            )
        outbox.keep_label(connection, monitor, "monitor", old)
        monitors.rename(connection, monitor, old, new)
