"""A table or query in any database that SQLAlchemy can reach."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Self
from urllib.parse import quote

import pyarrow as pa
import sqlalchemy as sa
from pydantic import AfterValidator, Field, SecretStr, model_validator

from monitor.contracts import Batch, Duration, Request, Source, database_url, require
from monitor.core.data.envelopes import require_fields
from monitor.core.data.inputs import require_columns
from monitor.core.data.presets import Preset
from monitor.core.data.values import array_of
from monitor.core.errors import InputError

# Python rows take ten times the room of Arrow's.
FETCH_ROWS = 20_000
# How far a local clock goes back in autumn.
CLOCK_CHANGE = timedelta(hours=1)
Mark = list[str]  # a cursor's value in JSON: the name of its type, and its text
CURSOR_TYPES: dict[str, Any] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "Decimal": Decimal,
    "int": int,
    "float": float,
    "str": str,
}


class Sql(Source, frozen=True):
    """Rows are read in the order of `cursor`, a column that grows as they are written.

    A row can commit after one with a higher cursor. So each stretch that was read is remembered
    with its row count for `overlap`, and read again if that count changes. A time with no zone may
    be local, and then repeats an hour each autumn, so its last hour is remembered too.
    """

    url: Annotated[SecretStr, AfterValidator(database_url)]
    table: str | None = Field(None, description="As `name` or `schema.name`.")
    query: str | None = None
    cursor: str | None = Field(None, description="An indexed serial number or time of writing.")
    format: Preset | None = None
    overlap: Duration = Field(timedelta(minutes=15), description="The longest write transaction.")
    timeout: Duration = timedelta(minutes=5)

    @model_validator(mode="after")
    def _one_relation(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("set either `table` or `query`")
        return self

    def read(self, request: Request) -> Iterator[Batch]:
        if request.repeated and self.cursor is None:
            raise InputError("A SQL source needs `cursor`: a column that grows as rows are written.")
        with self._engine().connect() as connection:
            if connection.dialect.name == "postgresql":  # For this transaction, which suits any pooler.
                limit = f"{self.timeout.total_seconds() * 1000:.0f}"
                connection.execute(sa.select(sa.func.set_config("statement_timeout", limit, True)))
            origin = f"the table {self.table}" if self.table else "the query"
            reader = _Reader(connection, self._relation(), self.cursor or "", origin, request)
            yield from reader.follow(self.overlap) if request.repeated else reader.everything()

    def _relation(self) -> Any:
        if self.table:
            schema, _, name = self.table.rpartition(".")
            return sa.table(name, schema=schema or None)
        # A colon in the user's SQL is not a parameter.
        text = (self.query or "").strip().rstrip(";").replace(":", r"\:") + "\n"
        return sa.text(text).columns().subquery("source")

    def _engine(self) -> sa.Engine:
        url, options = sa.make_url(self.url.get_secret_value()), {}
        if url.drivername == "postgresql":
            require("psycopg", "postgres")
        if url.get_backend_name() == "postgresql":
            options = {"connect_timeout": 10}
        elif url.get_backend_name() == "sqlite":  # Or a mistyped path would make a new database.
            url = url.set(database=f"file:{quote(url.database or '')}", query={"mode": "ro", "uri": "true"})
        try:
            return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
        except ImportError as error:
            raise InputError(f"{error}. Install the driver for {url.drivername}.") from error


@dataclass
class _Stretch:
    """Rows that were read: their cursor lies above `low`, up to `high`. If those are equal, at it."""

    low: Mark | None  # None: from the start
    high: Mark
    rows: int
    read_at: float


@dataclass
class _Reader:
    connection: sa.Connection
    relation: Any
    cursor: str
    origin: str
    request: Request

    def everything(self) -> Iterator[Batch]:
        return (Batch(rows, self.origin) for rows, _ in self._fetch(None))

    def follow(self, overlap: timedelta) -> Iterator[Batch]:
        now = time.time()
        stretches = [_Stretch(*stored) for stored in self.request.cursor.get("spans", [])]
        first_read = self.request.cursor.get("first_read", True)

        def progress(first: bool) -> dict[str, Any]:
            return {"spans": [list(astuple(stretch)) for stretch in stretches], "first_read": first}

        expired = now - overlap.total_seconds()
        if stretches and stretches[-1].read_at < expired and stretches[-1].low != stretches[-1].high:
            # Ties can come at any time, so the last value is watched for good.
            stretches.append(_Stretch(stretches[-1].high, stretches[-1].high, rows=-1, read_at=0))
        yield from self._again_if_changed(stretches)

        def may_repeat(stretch: _Stretch) -> bool:
            high, newest = _local_time(stretch.high), _local_time(stretches[-1].high)
            # A stretch of ties lies within the one before it.
            return bool(high and newest and newest - high <= CLOCK_CHANGE and stretch.low != stretch.high)

        stretches[:-1] = [one for one in stretches[:-1] if one.read_at >= expired or may_repeat(one)]

        column: sa.ColumnClause[Any] = sa.column(self.cursor)
        fresh = column > _value(stretches[-1].high) if stretches else column.is_not(None)
        for rows, cursors in self._fetch(fresh):
            low, tied = None, 0
            if stretches:  # Rows that tie with the last batch's end belong to its stretch.
                low = stretches[-1].high
                tied = cursors.count(_value(low))
                stretches[-1].rows += tied
            if tied < len(rows):
                stretches.append(_Stretch(low, self._mark(cursors[-1]), len(rows) - tied, now))
            if first_read:  # Old rows, whose transactions ended long ago.
                stretches[:-2] = filter(may_repeat, stretches[:-2])
            yield Batch(rows, self.origin, progress(first_read))
        if progress(False) != dict(self.request.cursor):
            yield Batch(None, self.origin, progress(False))

    def _again_if_changed(self, stretches: Sequence[_Stretch]) -> Iterator[Batch]:
        """From the first that changed on, since a later one may hold a correction of its rows."""
        changed = False
        for stretch in stretches:
            inside = self._inside(stretch)
            count = self.connection.scalar(
                sa.select(sa.func.count()).select_from(self.relation).where(inside)
            )
            if changed := changed or count != stretch.rows:
                yield from (Batch(rows, self.origin, reread=True) for rows, _ in self._fetch(inside))
                stretch.rows = count or 0

    def _inside(self, stretch: _Stretch) -> Any:
        column: sa.ColumnClause[Any] = sa.column(self.cursor)
        if stretch.low == stretch.high:
            return column == _value(stretch.high)
        below = column <= _value(stretch.high)
        return below & (column > _value(stretch.low)) if stretch.low else below

    def _fetch(self, where: Any) -> Iterator[tuple[pa.Table, Sequence[Any]]]:
        """Batches in the cursor's order, with that column as the driver gave it; or else all rows."""
        query = sa.select(sa.text("*")).select_from(self.relation)
        if where is not None:
            query = query.where(where).order_by(sa.column(self.cursor))
        with self.connection.execute(query, execution_options={"stream_results": True}) as result:
            names, wanted = list(result.keys()), self.request.columns
            require_fields(names, wanted, self.origin)
            require_columns(names, [] if where is None else [self.cursor], self.origin)
            for rows in result.partitions(min(self.request.batch_rows, FETCH_ROWS)):
                columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
                cursors = () if where is None else columns[names.index(self.cursor)]
                yield pa.table([array_of(column) for column in columns], names), cursors

    def _mark(self, value: Any) -> Mark:
        if type(value).__name__ not in CURSOR_TYPES:
            raise InputError(f'The cursor "{self.cursor}" must be a number, a time or text.')
        return [type(value).__name__, str(value)]


def _value(mark: Mark) -> Any:
    kind, text = mark
    return CURSOR_TYPES[kind](text)


def _local_time(mark: Mark) -> datetime | None:
    """The cursor's value if it is a time with no zone, which some databases keep as text."""
    kind, text = mark
    with suppress(ValueError):
        if kind in ("datetime", "str") and (value := datetime.fromisoformat(text)).tzinfo is None:
            return value
    return None
