"""Reads a text file in blocks of whole records, carrying on where the last read stopped."""

import codecs
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.json

from monitor.contracts import Batch
from monitor.core.data.values import parse_records
from monitor.core.errors import InputError

BLOCK_BYTES = 8 << 20
MAX_RECORD_BYTES = 16 << 20
HEAD_BYTES = 1024
MAX_KEYS, KEY_SAMPLE_BYTES = 10_000, 512 << 10


class Parser(Protocol):
    def skip_header(self, head: bytes) -> int | None:
        """Where the records start, or None if the header is not complete yet."""

    def whole_records(self, block: bytes) -> int:
        """The length of the complete records at the start of `block`."""

    def parse(self, block: bytes) -> tuple[pa.Table | None, list[str]]:
        """Rows, and the records that are not rows."""


def read_lines(
    opened: Callable[[], Any], parser: Parser, name: str, mark: Any, settled: Callable[[], bool]
) -> Iterator[Batch]:
    with opened() as file:
        head = file.read(BLOCK_BYTES)
    start = parser.skip_header(head)
    if start is None:
        return
    # Only a checksum of all that was read distinguishes a file that grew from one that was also edited.
    offset = mark.get("offset", 0)
    rows = mark.get("rows", 0)
    reread = mark.get("reread", False)
    file = opened()
    try:
        checksum = _checksum(file, offset)
        if not offset or checksum != mark["checksum"]:
            file.close()
            file = opened()
            offset = start
            rows = 0
            reread = bool(mark)
            checksum = _checksum(file, start)

        def batch(block: bytes, first_row: int, done: bool, again: bool) -> Batch:
            table, malformed = parser.parse(block) if block.strip() else (None, [])
            cursor = {"offset": offset, "checksum": checksum, "done": done, "reread": again}
            cursor["rows"] = first_row + (len(table) if table is not None and not done else 0)
            cursor["head"] = zlib.crc32(head[start : start + HEAD_BYTES])
            return Batch(table, name, cursor, first_row, reread, malformed)

        rest = b""
        while more := file.read(BLOCK_BYTES):
            block = rest + more
            end = parser.whole_records(block)
            block, rest = block[:end], block[end:]
            if len(rest) > MAX_RECORD_BYTES:
                raise InputError(f"{name} has a line or quoted value over {MAX_RECORD_BYTES >> 20} MiB.")
            if block:
                offset = offset + end
                checksum = zlib.crc32(block, checksum)
                yield (stored := batch(block, rows, False, reread))
                rows = stored.cursor["rows"]
        if not rest.strip() or settled():
            # The offset stays before an unterminated line: if the file grows, it is read again.
            yield batch(rest, rows, True, bool(rest.strip()))
    finally:
        file.close()


def _checksum(file: Any, length: int) -> int:
    checksum = 0
    while length and (block := file.read(min(length, BLOCK_BYTES))):
        checksum = zlib.crc32(block, checksum)
        length = length - len(block)
    return checksum


def last_line_end(block: bytes, stop: int) -> int:
    return max(block.rfind(b"\n", 0, stop), block.rfind(b"\r", 0, stop)) + 1


class JsonLines:
    def __init__(self) -> None:
        self._text = pa.schema([])

    def skip_header(self, head: bytes) -> int | None:
        body = head.removeprefix(codecs.BOM_UTF8)
        codecs.getincrementaldecoder("utf-8")().decode(body[:HEAD_BYTES])
        if body.lstrip().startswith(b"["):
            raise InputError("A JSON array cannot be read in parts. Write one object per line.")
        return len(head) - len(body)

    def whole_records(self, block: bytes) -> int:
        return last_line_end(block, len(block))

    def parse(self, block: bytes) -> tuple[pa.Table | None, list[str]]:
        # Every key becomes a column of every row, so ids used as keys would exhaust memory.
        if len(set(re.findall(rb'"([^"]*)" ?:', block[:KEY_SAMPLE_BYTES]))) > MAX_KEYS:
            raise InputError(f"The JSON has over {MAX_KEYS:,} distinct keys. Keys must be column names.")
        with suppress(pa.ArrowException):
            for _ in range(2):
                options = pyarrow.json.ParseOptions(explicit_schema=self._text)
                table = pyarrow.json.read_json(io.BytesIO(block), parse_options=options)
                # Arrow reads times itself and drops their zone, so those columns are read again.
                times = [f.name for f in table.schema if pa.types.is_timestamp(f.type)]
                if not times:
                    table.validate(full=True)
                    return table, []
                self._text = pa.schema([*self._text, *((name, pa.string()) for name in times)])
        return parse_records(block.splitlines())
