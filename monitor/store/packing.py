"""Tables and arrays as bytes. Nothing here can run code when it is read."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa


def pack_table(table: pa.Table) -> bytes:
    """An Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(sink.getvalue())


def unpack_table(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def pack(value: Any, compress: bool = True) -> bytes:
    """JSON values with arrays anywhere inside.

    The layout: the sizes of a JSON header and of the raw arrays (8 bytes each, little-endian), the
    header, then the arrays' bytes, in Zstandard if the header says so.
    """
    buffers: list[Any] = []
    size = 0

    def refer(array: np.ndarray) -> Any:
        nonlocal size
        if isinstance(array, np.generic):
            return array.item()
        buffers.extend([np.ascontiguousarray(array).ravel().data, bytes(-array.nbytes % 8)])
        start, size = size, size + array.nbytes + -array.nbytes % 8
        return {"\0": [array.dtype.str, array.shape, start]}

    header = _header(json.dumps([compress, value], default=refer))
    if compress:
        buffers = [pa.compress(b"".join(buffers), "zstd")]
    return b"".join([len(header).to_bytes(8, "little"), size.to_bytes(8, "little"), header, *buffers])


def unpack(data: bytes) -> Any:
    length, size = int.from_bytes(data[:8], "little"), int.from_bytes(data[8:16], "little")
    header, body = data[16 : 16 + length], memoryview(data)[16 + length :]
    if header.startswith(b"[true"):
        body = memoryview(pa.decompress(body, size, "zstd"))

    def restore(item: Mapping[str, Any]) -> Any:
        if "\0" not in item:
            return item
        kind, shape, start = item["\0"]
        return np.ndarray(shape, kind, body, start)

    return json.loads(header, object_hook=restore)[1]


def with_header(data: bytes, change: Callable[[Any], Any]) -> bytes:
    """Packed data with its JSON values changed, and its arrays as they are."""
    length = int.from_bytes(data[:8], "little")
    compress, value = json.loads(data[16 : 16 + length])
    if (new := change(value)) == value:
        return data
    header = _header(json.dumps([compress, new]))
    return b"".join([len(header).to_bytes(8, "little"), data[8:16], header, data[16 + length :]])


def _header(text: str) -> bytes:
    return text.encode() + b" " * (-len(text) % 8)
