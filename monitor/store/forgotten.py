"""What has been erased, as keyed digests, so that it is known when it comes again."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection

from monitor.core.data.tables import ID
from monitor.core.data.values import as_ids, as_text, canonical_ids, plain, with_names
from monitor.store import monitors

STREAM = "forgotten"
# A record that could not be split into columns is searched for the value: as a cell, and as a word.
SEPARATORS = (r'[,;|\t"\n\\]', r"""[\s,;|"'\\:=\[\]{}()]""")


@dataclass(frozen=True)
class Forgotten:
    key: str = field(default_factory=lambda: secrets.token_hex(8))
    values: dict[str, list[int]] = field(default_factory=dict)  # by column
    ids: list[int] = field(default_factory=list)  # of the rows that had them, for their labels

    def __bool__(self) -> bool:
        return bool(self.values)

    def with_value(self, column: str, value: str) -> "Forgotten":
        digests = {*self.values.get(column, []), *self._digests(pa.array([value])).tolist()}
        return replace(self, values=self.values | {column: sorted(digests)})

    def with_ids(self, ids: pa.Array) -> "Forgotten":
        return replace(self, ids=sorted({*self.ids, *self._digests(ids).tolist()}))

    def covers(self, table: pa.Table) -> np.ndarray:
        """Flags for its rows."""
        table, flags = with_names(table, self.values), np.zeros(len(table), bool)
        for column, digests in (*self.values.items(), (ID, self.ids)):
            if column in table.column_names:
                flags |= np.isin(self._digests(table[column]), digests)
        return flags

    def among_ids(self, ids: pa.Array) -> np.ndarray:
        """Flags. A label that waits has only an id, which may be the very value."""
        return np.isin(self._digests(ids), self._all)

    def mentioned_in(self, texts: Sequence[str]) -> np.ndarray:
        flags, whole = np.zeros(len(texts), bool), pa.array(texts, pa.string())
        for separator in SEPARATORS:
            pieces = pc.split_pattern_regex(whole, separator)
            flags[np.asarray(pc.list_parent_indices(pieces))[self.among_ids(pieces.flatten())]] = True
        return flags

    def covers_records(self, table: pa.Table) -> np.ndarray:
        """Of records as they were pushed, which may hold the column inside a payload."""
        flags = self.covers(table)
        if not set(self.values) <= set(with_names(table, self.values).column_names):
            for column in table.columns:
                if not pa.types.is_floating(column.type):
                    flags |= self.mentioned_in(as_text(column).fill_null("").to_pylist())
        return flags

    @property
    def _all(self) -> list[int]:
        return [*self.ids, *(digest for digests in self.values.values() for digest in digests)]

    def _digests(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        texts = np.asarray(canonical_ids(plain(as_ids(column))).fill_null(""), object)
        return pd.util.hash_array(texts, hash_key=self.key, categorize=False).view(np.int64)


def load(connection: Connection, monitor: int) -> Forgotten:
    return Forgotten(**monitors.cursor(connection, monitor, STREAM))


def save(connection: Connection, monitor: int, forgotten: Forgotten) -> None:
    monitors.move_cursor(connection, monitor, STREAM, asdict(forgotten))


def without_value(text: str, value: str, stand_in: str) -> str:
    """Where it is all of the text, is quoted in it, follows `=`, or is a row's id.

    >>> without_value('In shop=7: "7" has 7 rows. Row 7 has 70.', "7", "x")
    'In shop=x: "x" has 7 rows. Row x has 70.'
    """
    named = rf'^{re.escape(value)}$|(?:(?<=["=])|(?<=Row )){re.escape(value)}(?![\w@-]|\.\w)'
    return re.sub(named, stand_in, text)
