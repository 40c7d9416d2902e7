"""Connections, transactions, the per-monitor lock, and migration."""

import copy
import hashlib
import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout
from pydantic_core import from_json
from sqlalchemy import Connection, Table, create_engine, event, func, inspect, make_url, select, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from monitor.contracts import require
from monitor.core.errors import InputError, describe
from monitor.store.tables import metadata

# Read from the files' names, so that opening a current database does not have to import Alembic.
REVISION = max(
    file.name[:4] for file in (files("monitor_migrations") / "versions").iterdir() if file.name[0].isdigit()
)


STORE_DOWN = "The store is not available: "


class StoreError(InputError, SQLAlchemyError):
    """It cannot be reached, or is full."""


class Database:
    def __init__(self, url: str, durable: bool = True) -> None:
        address = make_url(url)
        options: dict[str, Any] = {
            "json_serializer": partial(json.dumps, allow_nan=False),
            "hide_parameters": True,
            "max_overflow": 60,
            "json_deserializer": from_json,
        }
        self._held: Connection | None = None
        self._file: Path | None = None
        self.series_cache: dict[int, dict[int, Any]] = {}  # by monitor and id; a series never changes
        if address.get_backend_name() == "sqlite" and address.database:
            self._file = Path(address.database)
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):  # SQLite gives its journals the mode of this file.
                self._file.touch(0o600, exist_ok=False)
            self.engine = create_engine(address, connect_args={"timeout": 60}, **options)
            event.listen(self.engine, "connect", partial(_set_up_sqlite, durable))
        elif address.get_backend_name() == "postgresql":
            require("psycopg", "postgres")
            # Without these a server that vanishes would hold a poll for hours.
            limits = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
            # A plan that was prepared while a table was small would scan it once it is large.
            arguments = limits | {"prepare_threshold": None}
            address = address.set(drivername="postgresql+psycopg")
            self.engine = create_engine(address, connect_args=arguments, pool_pre_ping=True, **options)
            event.listen(self.engine, "connect", _set_up_postgresql)
        else:
            raise InputError("database must be a sqlite:/// file or a postgresql:// URL.")
        # SQLite has one writer at a time; threads that queue here take turns, and do not poll.
        self._writer: AbstractContextManager[Any] = threading.Lock() if self._file else nullcontext()

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction("BEGIN")

    @contextmanager
    def write(self) -> Iterator[Connection]:
        # IMMEDIATE, or a read followed by a write fails when another writer came between.
        with self._writer, self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[Connection]:
        if self._held is not None and self._held.invalidated:
            raise ConnectionError("The connection that held the monitor's lock was lost.")
        try:
            opened = self.engine.connect() if self._held is None else nullcontext(self._held)
            with opened as connection, connection.begin():
                if self._file:
                    connection.exec_driver_sql(sqlite_begin)
                yield connection
        except OperationalError as error:
            raise StoreError(STORE_DOWN + describe(error)) from error

    @contextmanager
    def exclusive(self, name: str) -> Iterator["Database | None"]:
        """The database under a lock that dies with the process; None if another holds it."""
        digest = hashlib.sha256(name.encode()).digest()[:8]
        if self._file:
            try:
                lock = FileLock(Path(f"{self._file}-locks", digest.hex()), timeout=0).acquire()
            except Timeout:
                yield None
            else:
                with lock:
                    yield self
            return
        key = int.from_bytes(digest, signed=True)
        with self.engine.connect() as connection:
            taken = connection.scalar(select(func.pg_try_advisory_lock(key)))
            connection.commit()
            # Work goes through the lock's own connection, so it cannot outlive the lock.
            held = copy.copy(self)
            held._held = connection
            try:
                yield held if taken else None
            finally:
                if taken and not connection.invalidated:
                    connection.rollback()
                    connection.execute(select(func.pg_advisory_unlock(key)))
                    connection.commit()

    @contextmanager
    def waiting_for(self, name: str) -> Iterator["Database"]:
        """As `exclusive`, but it waits for the lock."""
        while True:
            with self.exclusive(name) as locked:
                if locked:
                    yield locked
                    return
            time.sleep(0.05)

    def vacuum(self) -> None:
        """Write the store anew, since deleted rows stay in its free pages and its log."""
        with self.engine.connect() as connection:
            if not self._file:
                connection.execution_options(isolation_level="AUTOCOMMIT")
                connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(metadata.tables)}")
                return
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise InputError("A long read keeps the old pages in SQLite's log. Run the command again.")

    def back_up(self, path: Path) -> None:
        if not self._file:
            raise InputError("Back PostgreSQL up with `pg_dump --format custom`; see docs/operations.md.")
        if path.exists():
            raise InputError(f"{path} exists. Name a new file.")
        # Under another name at first, so that a copy that was cut short never passes for a backup.
        with TemporaryDirectory(dir=path.parent) as folder, self.read() as connection:
            if _revision(connection) is None:
                raise InputError(f"{self._file} holds nothing yet. Check --config.")
            (draft := Path(folder, "copy")).touch(0o600)
            with closing(sqlite3.connect(draft)) as target:
                connection.connection.backup(target)
                target.execute("PRAGMA journal_mode=DELETE")
            draft.rename(path)

    def upgrade(self) -> None:
        """Migrate to this release's schema, all or nothing."""
        with self.read() as connection:
            if _revision(connection) == REVISION:
                return
        from alembic import command
        from alembic.config import Config

        with self.write() as connection:
            if not self._file:  # Two daemons may start together.
                connection.execute(select(func.pg_advisory_xact_lock(0x5348_4150)))
            if (_revision(connection) or "") > REVISION:
                raise InputError("A newer release wrote this database. Upgrade shapley-monitor.")
            config = Config(attributes={"connection": connection})
            folder = str(files("monitor_migrations")).replace("%", "%%")
            config.set_main_option("script_location", folder)
            command.upgrade(config, "head")

    def close(self) -> None:
        self.engine.dispose()


def upsert(connection: Connection, table: Table) -> Any:
    """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))


def _set_up_sqlite(durable: bool, connection: Any, record: Any) -> None:
    connection.isolation_level = None  # We emit BEGIN, so that migrations roll back too.
    # Large pages suit chunks. FULL, because a push is acknowledged as stored.
    synchronous = "synchronous=FULL" if durable else "synchronous=OFF"
    for pragma in ("page_size=32768", "journal_mode=WAL", synchronous, "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _set_up_postgresql(connection: Any, record: Any) -> None:
    # As start-up options, PgBouncer would refuse these.
    connection.execute("SET jit = off")  # Compiling a look-up of many ids takes longer than running it.
    # If this host dies, the server frees its locks after a minute. By default it waits over two hours.
    connection.execute(
        "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;"
        "SET tcp_user_timeout = '60s'"
    )
    connection.commit()
