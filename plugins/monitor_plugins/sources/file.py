"""Files, local or on any fsspec store: new ones, growing ones, replaced ones and rotated ones."""

import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from typing import Any, Literal, get_args

import fsspec
import pyarrow as pa
from fsspec.core import split_protocol
from pydantic import Field, field_validator

from monitor.contracts import Batch, Location, Request, Source, require
from monitor.core.data.presets import Preset
from monitor.core.errors import InputError, describe
from monitor_plugins.sources.avro import AvroBlocks
from monitor_plugins.sources.csv_text import CsvText
from monitor_plugins.sources.delta import DeltaReader
from monitor_plugins.sources.json_text import JsonText
from monitor_plugins.sources.lines import Text
from monitor_plugins.sources.listing import File, Format, is_delta_table, list_files, partition_of
from monitor_plugins.sources.marks import Content, Marks
from monitor_plugins.sources.parquet import Parquet

# A file that ends abruptly is taken to be in the middle of being written for this long.
WRITING_SECONDS = 300
FAULTS = (EOFError, zipfile.BadZipFile, UnicodeError, InputError, OSError, pa.ArrowException, zlib.error)


class Files(Source, frozen=True):
    """Parquet, CSV, JSON or Avro, which may be compressed; or a Delta table."""

    path: Location = Field(description="A file, a folder or a glob; a local path or a URL.")
    format: Format | Preset | None = Field(None, description="Default: from each file's name.")
    encoding: str = "utf-8"
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    escape: Literal["\\"] | None = Field(None, description="Default: tried for lines that are no plain CSV.")
    keep_deleted: bool = Field(False, description="Keep rows that are later deleted from a Delta table.")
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
        if self.format == "delta" or is_delta_table(store, pattern):
            yield from DeltaReader(store, pattern, self.storage_options, self.keep_deleted, request).read()
        else:
            yield from self._read_files(list_files(store, pattern), request)

    def _read_files(self, files: list[File], request: Request) -> Iterator[Batch]:
        by_name = {file.name: file for file in files}
        # Cached, so that the head of a file that many others are compared with is read once.
        content_of = cache(lambda name: self._content(by_name[name], request))

        def peek(file: File, question: Callable[[Content], bool]) -> bool:
            with suppress(*FAULTS), closing(content_of(file.name)) as content:  # Its own turn reports them.
                return question(content)
            return False

        marks = Marks(request, files, peek)
        for file in files:
            if marks.is_read(file):
                continue
            try:
                with closing(content_of(file.name)) as content:
                    yield from (_with_partition(batch) for batch in marks.read_on(content))
            except FAULTS as error:
                if problem := self._problem(file, error):
                    yield Batch(None, file.name, problem=problem)
        if surplus := marks.surplus():
            yield Batch(None, "", surplus)

    def _content(self, file: File, request: Request) -> Content:
        request = replace(request, columns=[c for c in request.columns if c not in partition_of(file.name)])
        # A preset says what the records hold, and not how they are stored.
        match (file.format or "jsonl") if self.format in get_args(Preset) else self.format or file.format:
            case "parquet":
                return Parquet(file, request)
            case "csv":
                parser = CsvText(file.name, request, self.delimiter, self.decimal, bool(self.escape))
                return Text(file, parser, self.encoding)
            case "jsonl":
                return Text(file, JsonText(), self.encoding)
            case "avro":
                return Text(file, AvroBlocks(file.name, request), encoding=None)
        raise InputError(
            f"Cannot infer the format of {file.name}. Set `format`: parquet, csv, jsonl or avro."
        )

    def _problem(self, file: File, error: Exception) -> str | None:
        match error:
            case FileNotFoundError():  # Rotated since it was listed.
                return None
            case EOFError() | zipfile.BadZipFile():
                is_written = time.time() - file.modified > WRITING_SECONDS
                return f"{file.name} is cut short ({error}). Replace it." if is_written else None
            case UnicodeError():
                cure = 'Set `encoding`, such as "cp1252" or "utf-16", or save it as UTF-8.'
                return f"{file.name} is not {self.encoding} text. {cure}"
            case InputError():
                return str(error)
        return f"Cannot read {file.name}: {describe(error)}"


def _with_partition(batch: Batch) -> Batch:
    rows = batch.rows
    for key, value in partition_of(batch.origin).items():
        if rows is not None and key not in rows.column_names:
            rows = rows.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(rows)))
    return replace(batch, rows=rows)
