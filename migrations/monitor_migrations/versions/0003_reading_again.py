"""Tables for rows that wait, may be withdrawn or were corrected; a signed `mcc`; and no keys of URLs."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc
import sqlalchemy as sa
from alembic import op

from monitor.core.secrets import redact
from monitor.store.packing import pack, pack_table, unpack, unpack_table

revision, down_revision = "0003", "0002"

DATE_ORDER = "monitor: date order of "
# A file at a web address was known by the end of that address, query and all.
NAME_WITH_QUERY = re.compile(r"([^/?]*)\?.+")


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":  # Or the old values would stay in the file's free pages.
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
    _add_tables()
    _sign_mcc(connection)
    _scrub_addresses(connection)


def _add_tables() -> None:
    def serial() -> sa.Column[int]:
        return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)

    def required(name: str, kind: Any, *more: Any, **options: Any) -> sa.Column[Any]:
        return sa.Column(name, kind, *more, nullable=False, **options)

    def of_monitor() -> sa.Column[int]:
        return required("monitor_id", sa.BigInteger, sa.ForeignKey("monitors.id", ondelete="CASCADE"))

    op.create_table(
        "held_rows",
        serial(),
        of_monitor(),
        required("kind", sa.Text),
        required("digest", sa.Text),
        required("due", sa.BigInteger),
        required("data", sa.LargeBinary),
        sa.UniqueConstraint("monitor_id", "digest"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "journal",
        serial(),
        of_monitor(),
        required("kind", sa.Text),
        required("row_id", sa.Text),
        sa.Column("key", sa.Text),
        required("arrived", sa.DateTime(timezone=True)),
        sa.Column("series_id", sa.BigInteger, sa.ForeignKey("series.id", ondelete="SET NULL")),
        required("data", sa.LargeBinary),
        sa.Column("explained", sa.LargeBinary),
        sqlite_autoincrement=True,
    )
    op.create_index("journal_by_row", "journal", ["monitor_id", "kind", "row_id"])
    op.create_index("journal_by_key", "journal", ["monitor_id", "key"])
    op.create_table(
        "superseded",
        required("monitor_id", sa.BigInteger, primary_key=True),
        required("kind", sa.Text, primary_key=True),
        required("id", sa.Text, primary_key=True),
        required("digests", sa.JSON),
        required("log", sa.Text),
        required("arrived", sa.DateTime(timezone=True)),
        sqlite_with_rowid=False,
    )


def _sign_mcc(connection: sa.Connection) -> None:
    """It was stored without its sign, which each window's confusion matrix still has."""
    windows, stats, series = (_table(connection, name) for name in ("windows", "window_stats", "series"))
    classified = sa.select(windows.c.series_id, windows.c.start).where(
        windows.c.metrics["mcc"].as_float().is_not(None)
    )
    for place in connection.execute(classified).mappings().all():
        window = unpack(connection.execute(sa.select(stats.c.data).filter_by(**place)).scalar_one())
        if _sign(window):
            connection.execute(stats.update().filter_by(**place).values(data=pack(window)))
            connection.execute(windows.update().filter_by(**place).values(metrics=window["metrics"]))

    def of_reference(data: bytes) -> bytes:
        stored = unpack(data)
        return pack(stored) if sum(map(_sign, stored["reference"])) else data

    _rewrite(connection, series.c.data, of_reference)


def _sign(window: dict[str, Any]) -> int:
    """Returns how many figures changed, those of its segments included."""
    changed = sum(_sign(part) for parts in window["groups"].values() for part in parts.values())
    if window["metrics"].get("mcc"):
        matrix = window["stats"].get("labels", window["stats"])["confusion"]  # In either format.
        if np.trace(matrix) * matrix.sum() < matrix.sum(axis=0) @ matrix.sum(axis=1):
            window["metrics"]["mcc"] = -abs(window["metrics"]["mcc"])
            changed += 1
    return changed


def _scrub_addresses(connection: sa.Connection) -> None:
    cursors, rejected = _table(connection, "cursors"), _table(connection, "rejected_rows")
    names: dict[str, str] = {}
    taken: dict[int, set[str]] = {}
    marks = connection.execute(sa.select(cursors)).all()
    # If the key was renewed, the file was read under several names. The last to be read gets the plain one.
    for mark in sorted(marks, key=lambda mark: -_rows_read(mark.value)):
        prefix = DATE_ORDER if mark.key.startswith(DATE_ORDER) else ""
        if not (found := NAME_WITH_QUERY.fullmatch(old := mark.key.removeprefix(prefix))):
            continue
        used = taken.setdefault(mark.monitor_id, {m.key for m in marks if m.monitor_id == mark.monitor_id})
        if old not in names:
            free = (
                name for n in range(1, len(marks) + 2) if (name := found[1] + f"~{n}" * (n > 1)) not in used
            )
            names[old] = next(free)
        used.add(names[old])
        place = {"monitor_id": mark.monitor_id, "stream": mark.stream, "key": mark.key}
        connection.execute(cursors.update().filter_by(**place).values(key=prefix + names[old]))
        if not prefix:
            _rename_ids(connection, mark.monitor_id, f"{old}#", f"{names[old]}#")

    def scrub(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: scrub(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(scrub, value))
        if not isinstance(value, str):
            return value
        for old, new in names.items():
            value = value.replace(old, new)
        # Messages also named files that could never be read, and so have no cursor.
        value = re.sub(r"(?<=\w)\?[\w%.-]+=[^\s\"]*[^\s'\".,:;)]", "?***", value)
        return redact(value) if "://" in value else value

    for old, new in names.items():
        for column in (rejected.c.origin, rejected.c.row):
            renamed = {column: sa.func.replace(column, old, new)}
            connection.execute(rejected.update().where(column.contains(old, autoescape=True)).values(renamed))
    messages = {"monitors": ["error"], "incidents": ["summary", "evidence"], "outbox": ["content", "error"]}
    for name, columns in messages.items():
        table = _table(connection, name)
        for column_name in columns:
            _rewrite(connection, table.c[column_name], scrub)


def _rows_read(mark: Any) -> int:
    return mark.get("rows", 0) if isinstance(mark, dict) else 0


def _rename_ids(connection: sa.Connection, monitor: int, old: str, new: str) -> None:
    """Rows with no id of their own have their file's name in it."""
    ids, chunks, blobs, series = (
        _table(connection, name) for name in ("row_ids", "chunks", "blobs", "series")
    )
    named = (ids.c.monitor_id == monitor) & (sa.func.substr(ids.c.id, 1, len(old)) == old)
    if not connection.execute(
        ids.update().where(named).values(id=sa.func.replace(ids.c.id, old, new))
    ).rowcount:
        return

    def renamed(data: bytes) -> bytes:
        rows = unpack_table(data)
        if "__id" not in rows.column_names:
            return data
        column = pc.replace_substring(rows["__id"], old, new)
        return pack_table(rows.set_column(rows.column_names.index("__id"), "__id", column))

    of_monitor = blobs.c.chunk_id.in_(sa.select(chunks.c.id).filter_by(monitor_id=monitor))
    _rewrite(connection, blobs.c.data, renamed, of_monitor, blobs.c.part == "rows")
    _rewrite(connection, series.c.reference, renamed, series.c.monitor_id == monitor)


def _table(connection: sa.Connection, name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=connection, resolve_fks=False)


def _rewrite(connection: sa.Connection, column: Any, change: Callable[[Any], Any], *where: Any) -> None:
    """One value at a time, since they can be large."""
    for place in connection.execute(sa.select(*column.table.primary_key).where(*where)).mappings().all():
        value = connection.execute(sa.select(column).filter_by(**place)).scalar_one()
        if (changed := change(value)) != value:
            connection.execute(column.table.update().filter_by(**place).values({column: changed}))
