"""JSON objects: one on each line, or all in one array."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from monitor.core.data.nested import MAX_KEYS
from monitor.core.data.values import is_shallow, parse_records
from monitor.core.errors import InputError
from monitor_plugins.sources.lines import last_line_end

KEY_SAMPLE_BYTES = 512 << 10
ENCODING_SAMPLE_BYTES = 1024
# Everything up to the next bracket that is outside a string.
_TO_BRACKET = re.compile(rb'(?>(?:[^"\[\]{}]+|"[^"\\]*(?:\\.[^"\\]*)*")*)([\[\]{}])', re.DOTALL)


class JsonText:
    def __init__(self) -> None:
        self.decimal: str | None = None
        self._text = pa.schema([])
        self._is_array = False

    def skip_header(self, head: bytes) -> int | None:
        body = head.removeprefix(codecs.BOM_UTF8)
        codecs.getincrementaldecoder("utf-8")().decode(body[:ENCODING_SAMPLE_BYTES])
        self._is_array = body.lstrip().startswith(b"[")
        return head.index(b"[") + 1 if self._is_array else len(head) - len(body)

    def whole_records(self, block: bytes) -> int:
        if self._is_array:
            # The closing bracket stays unread, since a writer that adds objects moves it.
            return max(_boundaries(block), default=0)
        end = last_line_end(block, len(block))
        with suppress(ValueError, RecursionError):  # No object that is cut short can pass for a whole one.
            if isinstance(json.loads(block[end:]), dict):
                return len(block)
        return end

    def parse(self, block: bytes) -> tuple[pa.Table | None, list[str]]:
        if self._is_array:
            block = _as_lines(block)
        # Every key becomes a column of every row, so ids used as keys would exhaust memory.
        if len(set(re.findall(rb'"([^"]*)" ?:', block[:KEY_SAMPLE_BYTES]))) > MAX_KEYS:
            raise InputError(f"The JSON has over {MAX_KEYS:,} distinct keys. Keys must be column names.")
        with suppress(pa.ArrowException):
            table = self._read(block)
            if not all(map(is_shallow, table.schema.types)):
                return parse_records(block.splitlines())
            # Arrow reads times itself and drops their zone, so those columns are read again.
            untimed = [field.with_type(_untimed(field.type)) for field in table.schema]
            if times := [field for field in untimed if field != table.schema.field(field.name)]:
                self._text = pa.schema({f.name: f.type for f in (*self._text, *times)})
                table = self._read(block)
            table.validate(full=True)
            if not any(map(_may_be_rounded, table.columns)):
                return table, []
        return parse_records(block.splitlines())

    def _read(self, block: bytes) -> pa.Table:
        options = pyarrow.json.ParseOptions(explicit_schema=self._text)
        return pyarrow.json.read_json(io.BytesIO(block), parse_options=options)


def _untimed(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_untimed(field.type)) for field in kind)
    if pa.types.is_list(kind):
        return pa.list_(_untimed(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    """Arrow makes floats of a column with an integer beyond 63 bits, or with a single fraction."""
    if pa.types.is_struct(column.type):
        return any(map(_may_be_rounded, column.flatten()))
    if pa.types.is_list(column.type):
        return _may_be_rounded(pc.list_flatten(column))
    return pa.types.is_floating(column.type) and bool(
        pc.any(pc.greater_equal(pc.abs(column), 2.0**53)).as_py()
    )


def _boundaries(block: bytes) -> Iterator[int]:
    """Where each whole object or list among an array's items starts and ends."""
    depth = position = start = 0
    while found := _TO_BRACKET.match(block, position):
        position = found.end()
        if found[1] in b"[{":
            start, depth = start if depth else position - 1, depth + 1
        elif depth and not (depth := depth - 1):
            yield from (start, position)


def _as_lines(block: bytes) -> bytes:
    """An array's items, one on each line. Whatever stands between two objects gets a line too."""
    edges = [0, *_boundaries(block), len(block)]
    items = (block[start:end].strip(b", \t\r\n") for start, end in pairwise(edges))
    return b"\n".join(item.translate(None, b"\r\n") for item in items if item not in (b"", b"]"))
