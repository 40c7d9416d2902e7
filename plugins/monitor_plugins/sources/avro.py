"""An Avro container file: a header, then blocks of records that each end in the file's own marker."""

import io
from typing import Any

import pyarrow as pa

from monitor.contracts import Request, require
from monitor.core.data.envelopes import require_fields
from monitor.core.data.values import table_of_records
from monitor.core.errors import InputError

MAGIC = b"Obj\x01"
MARKER_BYTES = 16


class AvroBlocks:
    def __init__(self, name: str, request: Request) -> None:
        self.decimal: str | None = None
        self._fastavro = require("fastavro", "avro")
        self._name, self._request = name, request
        self._header = b""

    def skip_header(self, head: bytes) -> int | None:
        if not MAGIC.startswith(head[:4]):
            raise InputError(f"{self._name} is not an Avro file. Correct its name, or set `format`.")
        source = io.BytesIO(head)
        try:
            reader = self._fastavro.reader(source)
        except Exception as error:
            raise EOFError("no whole Avro header") from error
        schema = reader.writer_schema
        if not isinstance(schema, dict) or schema["type"] != "record":
            raise InputError(f"{self._name} holds no records. Write it with a schema of type `record`.")
        require_fields([field["name"] for field in schema["fields"]], self._request.columns, self._name)
        self._header = head[: source.tell()]
        return source.tell()

    def whole_records(self, block: bytes) -> int:
        last = block.rfind(self._header[-MARKER_BYTES:])
        return 0 if last < 0 else last + MARKER_BYTES

    def parse(self, block: bytes) -> tuple[pa.Table | None, list[str]]:
        """Block by block, so that a damaged one costs only its own records."""
        marker, records, damaged = self._header[-MARKER_BYTES:], list[Any](), []
        *whole, rest = block.split(marker)
        for one in whole:
            try:
                records += list(self._fastavro.reader(io.BytesIO(self._header + one + marker)))
            except Exception as error:
                if "codec" in str(error):  # It names the library to install.
                    raise InputError(f"Cannot read {self._name}: {error}.") from error
                damaged.append(one)
        texts = [one.decode(errors="backslashreplace") for one in (*damaged, rest) if one]
        return table_of_records(records) if records else None, texts
