"""Files, local or on any fsspec store: new ones, growing ones and replaced ones."""

import glob
import time
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import unquote

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.core import split_protocol
from fsspec.utils import infer_compression
from pydantic import Field, field_validator

from monitor.contracts import Batch, Location, Request, Source, require
from monitor.core.data.inputs import require_columns
from monitor.core.data.values import match_names
from monitor.core.errors import InputError, describe
from monitor_plugins.sources.csv_text import CsvText
from monitor_plugins.sources.lines import JsonLines, read_lines

Format = Literal["parquet", "csv", "jsonl"]
FORMATS: dict[str, Format] = {
    **dict.fromkeys(["parquet", "pq", "parq"], "parquet"),
    **dict.fromkeys(["csv", "tsv", "txt", "tab"], "csv"),
    **dict.fromkeys(["jsonl", "ndjson", "json"], "jsonl"),
}
UNFINISHED = (".tmp", ".part", ".partial", ".crc", ".inprogress")
# A file that ends abruptly is taken to be in the middle of being written for this long.
WRITING_SECONDS = 300
# A last line with no line break counts once the file has been still for this long.
SETTLE_SECONDS = 1.0


class Files(Source, frozen=True):
    """Parquet, CSV or JSON lines; the last two may be compressed."""

    path: Location = Field(description="A file, a folder or a glob; a local path or a URL.")
    format: Format | None = Field(None, description="Default: from each file's name.")
    encoding: str = "utf-8"
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    storage_options: dict[str, Any] = Field({}, repr=False, description="Passed to fsspec.")

    @field_validator("path")
    @classmethod
    def _on_a_file_store(cls, path: str) -> str:
        scheme = split_protocol(path.rpartition("::")[2])[0]
        if scheme and scheme not in fsspec.available_protocols():
            raise ValueError(f"{scheme}:// holds no files; for a database, write a source of `type: sql`")
        return path

    def read(self, request: Request) -> Iterator[Batch]:
        if self.path.startswith("s3://"):
            require("s3fs", "s3")
        store, pattern = fsspec.url_to_fs(self.path, **self.storage_options)
        store.invalidate_cache()
        heads = {mark.get("head") for mark in request.cursor.values()} - {None}
        for name, info in _listing(store, pattern):
            stamp = f"{info['size']} {_modified(info)} {info.get('ETag', '')}"
            mark = request.cursor.get(name, {})
            if mark.get("stamp") == stamp and mark.get("done"):
                continue
            try:
                for batch in self._read_file(store, info, name, mark, stamp, request):
                    # A rotated log is a new name with old contents.
                    renamed = not mark and batch.cursor.get("head") in heads
                    cursor = {name: {**batch.cursor, "stamp": stamp}}
                    yield replace(batch, cursor=cursor, reread=batch.reread or renamed)
            except (EOFError, zipfile.BadZipFile) as error:
                if time.time() - _modified(info) > WRITING_SECONDS:
                    yield Batch(None, name, problem=f"{name} is cut short ({error}). Replace it.")
            except UnicodeError:
                cure = 'Set `encoding`, such as "cp1252" or "utf-16", or save it as UTF-8.'
                yield Batch(None, name, problem=f"{name} is not {self.encoding} text. {cure}")
            except InputError as error:
                yield Batch(None, name, problem=str(error))
            except (OSError, pa.ArrowException) as error:
                yield Batch(None, name, problem=f"Cannot read {name}: {describe(error)}")

    def _read_file(
        self, store: Any, info: Any, name: str, mark: Any, stamp: str, request: Request
    ) -> Iterator[Batch]:
        path = info["name"]
        compression = infer_compression(path)
        ending = path.lower().split(".")[-2 if compression else -1]
        kind = self.format or FORMATS.get(ending)
        if kind is None:
            raise InputError(f"Cannot infer the format of {name}. Set `format`: parquet, csv or jsonl.")
        # Folders named as key=value are columns, as Hive and Spark write them.
        folders = (folder.partition("=") for folder in name.split("/")[:-1])
        partition = {key: unquote(value) for key, is_pair, value in folders if is_pair}
        request = replace(request, columns=[c for c in request.columns if c not in partition])

        def settled() -> bool:
            time.sleep(min(max(_modified(info) + SETTLE_SECONDS - time.time(), 0), SETTLE_SECONDS))
            store.invalidate_cache(path)
            return bool(store.size(path) == info["size"])

        def opened() -> Any:
            file = store.open(path, compression=compression)
            return pa.transcoding_input_stream(pa.PythonFile(file, "r"), self.encoding, "utf-8")

        if kind == "parquet":
            batches = _read_parquet(store, path, name, mark, mark.get("stamp") == stamp, request)
        else:
            csv = CsvText(name, request, self.delimiter, self.decimal)
            batches = read_lines(opened, csv if kind == "csv" else JsonLines(), name, mark, settled)
        for batch in batches:
            rows = batch.rows
            for key, value in partition.items():
                if rows is not None and key not in rows.column_names:
                    rows = rows.append_column(key, pa.repeat(value, len(rows)))
            yield replace(batch, rows=rows)


def _listing(store: Any, pattern: str) -> list[tuple[str, Any]]:
    """(name below the pattern's folder, details) of each file, oldest first."""
    if store.isdir(pattern):
        root = pattern.rstrip("/")
        found = store.find(pattern, detail=True)
    elif store.exists(pattern) or not glob.has_magic(pattern):
        return [(pattern.rpartition("/")[2], store.info(pattern))]
    else:
        root = pattern[: min(pattern.find(c) for c in "*?[" if c in pattern)].rpartition("/")[0]
        found = store.glob(pattern, detail=True)
    files = [
        (name, info)
        for path, info in found.items()
        # Consoles and Hadoop mark a folder on S3 with an empty object.
        if info["type"] != "directory"
        and info["size"] != 0
        and not (name := path[len(root) :].lstrip("/")).endswith(UNFINISHED)
        and not any(part.startswith((".", "_")) for part in name.split("/"))
    ]
    return sorted(files, key=lambda file: (_modified(file[1]), file[0]))


def _modified(info: Any) -> float:
    """Seconds since 1970; each store has its own word for it."""
    keys = ("mtime", "LastModified", "last_modified", "created")
    when = next((info[key] for key in keys if info.get(key)), 0.0)
    return float(when if isinstance(when, int | float) else when.timestamp())


def _read_parquet(
    store: Any, path: str, name: str, mark: Any, unchanged: bool, request: Request
) -> Iterator[Batch]:
    with store.open(path) as file:
        if not b"PAR1".startswith(file.read(4)):
            raise InputError(f"{name} is not a Parquet file. Correct its name, or set `format`.")
        file.seek(max(file.seek(0, 2) - 4, 4))
        if file.read(4) != b"PAR1":
            raise EOFError("no Parquet footer")
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        names = match_names(parquet.schema_arrow.names, request.columns)
        require_columns(names, request.columns, name)
        done = mark["rows"] if unchanged else 0
        reread = mark["reread"] if unchanged else bool(mark)
        position, first_group, groups = 0, 0, parquet.num_row_groups
        while first_group < groups:
            if position + (size := parquet.metadata.row_group(first_group).num_rows) > done:
                break
            position, first_group = position + size, first_group + 1
        for part in parquet.iter_batches(request.batch_rows, range(first_group, groups)):
            skipped = max(done - position, 0)
            position = position + len(part)
            if skipped < len(part):
                rows = pa.table(part.slice(skipped)).replace_schema_metadata()
                finished = position == parquet.metadata.num_rows
                cursor = {"rows": position, "reread": reread, "done": finished}
                yield Batch(rows, name, cursor, position - len(rows), reread)
        if not position:
            yield Batch(None, name, {"rows": 0, "reread": reread, "done": True})
