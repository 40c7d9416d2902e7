"""A table or query in any database that SQLAlchemy can reach."""

import time
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Self

import pyarrow as pa
import sqlalchemy as sa
from pydantic import AfterValidator, Field, SecretStr, model_validator

from monitor.contracts import Batch, Duration, Request, Source, database_url
from monitor.core.errors import InputError
from monitor.core.inputs import require_columns
from monitor.core.values import array_of, match_names

# Python rows take ten times the room of Arrow's.
FETCH_ROWS = 20_000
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
    with its row count for `overlap`, and read again if that count changes.
    """

    url: Annotated[SecretStr, AfterValidator(database_url)]
    table: str | None = Field(None, description="As `name` or `schema.name`.")
    query: str | None = None
    cursor: str | None = Field(None, description="An indexed serial number or time of writing.")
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
        engine = self._engine()
        try:
            with engine.connect() as connection:
                if self.cursor is None or not request.repeated:
                    for rows in self._fetch(connection, sa.true(), request, ordered=False):
                        yield Batch(rows, self._origin)
                else:
                    yield from self._follow(connection, request)
        finally:
            engine.dispose()

    def _follow(self, connection: sa.Connection, request: Request) -> Iterator[Batch]:
        column: sa.ColumnClause[Any] = sa.column(self.cursor or "")
        now = time.time()
        # Each is [above, up to and with, rows, when read]; `above` None means "from the start".
        spans = [list(span) for span in request.cursor.get("spans", [])]
        first_read = request.cursor.get("first_read", True)

        def between(low: Any, high: Any) -> Any:
            if low == high:
                return column == _restore(high)
            return (column <= _restore(high)) & (column > _restore(low) if low else sa.true())

        def count(low: Any, high: Any) -> int:
            query = sa.select(sa.func.count()).select_from(self._relation())
            return connection.scalar(query.where(between(low, high))) or 0

        def progress(first: bool) -> dict[str, Any]:
            return {"spans": [list(span) for span in spans], "first_read": first}

        for span in spans:
            if (rows_now := count(*span[:2])) != span[2]:
                for rows in self._fetch(connection, between(*span[:2]), request):
                    yield Batch(rows, self._origin, reread=True)
                span[2] = rows_now
        expired = now - self.overlap.total_seconds()
        if spans and spans[-1][3] < expired and spans[-1][0] != spans[-1][1]:
            # Ties can come at any time, so the last value is watched for good.
            high = spans[-1][1]
            spans.append([high, high, -1, 0])
            for rows in self._fetch(connection, between(high, high), request):
                yield Batch(rows, self._origin, reread=True)
                spans[-1][2] = max(spans[-1][2], 0) + len(rows)
        spans[:] = [span for span in spans[:-1] if span[3] >= expired] + spans[-1:]

        fresh = column > _restore(spans[-1][1]) if spans else column.is_not(None)
        for rows, cursors in self._fetch_with_cursors(connection, fresh, request):
            high = [type(cursors[-1]).__name__, str(cursors[-1])]
            if high[0] not in CURSOR_TYPES:
                raise InputError(f'The cursor "{self.cursor}" must be a number, a time or text.')
            low, tied = spans[-1][1] if spans else None, 0
            if low:  # Rows that tie with the last batch's end belong to its span.
                tied = cursors.count(_restore(low))
                spans[-1][2] += tied
            if tied < len(rows):
                spans.append([low, high, len(rows) - tied, now])
            if first_read:  # Old rows, whose transactions ended long ago.
                del spans[:-2]
            yield Batch(rows, self._origin, progress(first_read))
        if progress(False) != dict(request.cursor):
            yield Batch(None, self._origin, progress(False))

    def _fetch(
        self, connection: sa.Connection, where: Any, request: Request, ordered: bool = True
    ) -> Iterator[pa.Table]:
        return (rows for rows, _ in self._fetch_with_cursors(connection, where, request, ordered))

    def _fetch_with_cursors(
        self, connection: sa.Connection, where: Any, request: Request, ordered: bool = True
    ) -> Iterator[tuple[pa.Table, Sequence[Any]]]:
        """Batches, each with its cursor column as the driver gave it."""
        query = sa.select(sa.text("*")).select_from(self._relation()).where(where)
        query = query.order_by(sa.column(self.cursor or "")) if ordered else query
        with connection.execute(query, execution_options={"stream_results": True}) as result:
            names = list(result.keys())
            require_columns(match_names(names, request.columns), request.columns, self._origin)
            require_columns(names, [self.cursor] if self.cursor else [], self._origin)
            for rows in result.partitions(min(request.batch_rows, FETCH_ROWS)):
                columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
                cursors = columns[names.index(self.cursor)] if self.cursor else ()
                yield pa.table([array_of(column) for column in columns], names), cursors

    @property
    def _origin(self) -> str:
        return f"the table {self.table}" if self.table else "the query"

    def _relation(self) -> Any:
        if self.table:
            schema, _, name = self.table.rpartition(".")
            return sa.table(name, schema=schema or None)
        # A colon in the user's SQL is not a parameter.
        text = (self.query or "").strip().rstrip(";").replace(":", r"\:") + "\n"
        return sa.text(text).columns().subquery("source")

    def _engine(self) -> sa.Engine:
        url, options = sa.make_url(self.url.get_secret_value()), dict[str, Any]()
        if url.get_backend_name() == "postgresql":
            limit = f"-c statement_timeout={self.timeout.total_seconds() * 1000:.0f}"
            options = {"connect_timeout": 10, "options": f"{limit} {url.query.get('options', '')}"}
        elif url.get_backend_name() == "sqlite":  # Or a mistyped path would make a new database.
            url = url.set(database=f"file:{url.database}", query={"mode": "ro", "uri": "true"})
        try:
            return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
        except ImportError as error:
            raise InputError(f"{error}. Install the driver for {url.drivername}.") from error


def _restore(stored: Sequence[str]) -> Any:
    return CURSOR_TYPES[stored[0]](stored[1])
