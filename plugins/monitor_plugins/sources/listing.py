"""The files under a path, and what their names say."""

import glob
import re
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote

from fsspec.utils import infer_compression

from monitor.core.errors import InputError

Format = Literal["parquet", "csv", "jsonl", "avro", "delta"]
FORMATS: dict[str, Format] = {
    **dict.fromkeys(["parquet", "pq", "parq"], "parquet"),
    **dict.fromkeys(["csv", "tsv", "txt", "tab"], "csv"),
    **dict.fromkeys(["jsonl", "ndjson", "json"], "jsonl"),
    "avro": "avro",
}
UNFINISHED = (".tmp", ".part", ".partial", ".crc", ".inprogress")
# What rotation adds to a name: ".1", "-20270101" or ".2027-01-01_12".
ROTATION = re.compile(r"([._-]\d[\dtz:]*)+$")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
DELTA_LOG = "_delta_log"
# The folder of such a table keeps the files of rows that were deleted or moved.
TABLE_LOG = re.compile(rf"/({DELTA_LOG}/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")


@dataclass(frozen=True)
class File:
    store: Any
    info: Any
    name: str  # below the source's folder

    @property
    def path(self) -> str:
        return self.info["name"]

    @property
    def modified(self) -> float:
        """Seconds since 1970; each store has its own word for it."""
        keys = ("mtime", "LastModified", "last_modified", "created")
        when = next((self.info[key] for key in keys if self.info.get(key)), 0.0)
        return float(when if isinstance(when, int | float) else when.timestamp())

    @property
    def stamp(self) -> str:
        """Changes whenever the file does."""
        version = self.info.get("ETag") or self.info.get("Last-Modified", "")
        return f"{self.info['size']} {self.modified} {version}"

    @property
    def compression(self) -> str | None:
        return infer_compression(ROTATION.sub("", self.name.lower()))

    @property
    def format(self) -> Format | None:
        name = ROTATION.sub("", self.name.lower())
        if self.compression:
            name = ROTATION.sub("", name.rpartition(".")[0])
        return FORMATS.get(name.rpartition(".")[2])


def partition_of(name: str) -> dict[str, str | None]:
    """Folders named as key=value are columns, as Hive and Spark write them."""
    folders = (folder.partition("=") for folder in name.split("/")[:-1])
    return {
        unquote(key): None if value in (HIVE_NULL, "") else unquote(value)
        for key, is_pair, value in folders
        if is_pair
    }


def list_files(store: Any, pattern: str) -> list[File]:
    """Oldest first."""
    if store.isdir(pattern):
        root = pattern.rstrip("/")
        found = store.find(pattern, detail=True)
    elif store.exists(pattern) or not glob.has_magic(_without_query(pattern)):
        return [File(store, store.info(pattern), _without_query(pattern).rpartition("/")[2])]
    else:
        root = pattern[: min(pattern.find(c) for c in "*?[" if c in pattern)].rpartition("/")[0]
        found = store.glob(pattern, detail=True)
    _refuse_tables(store, root, found)
    files = [
        File(store, info, name)
        for path, info in found.items()
        # Consoles and Hadoop mark a folder on S3 with an empty object.
        if info["type"] != "directory"
        and info["size"] != 0
        and not (name := _without_query(path)[len(root) :].lstrip("/")).endswith(UNFINISHED)
        and not any(part.startswith((".", "_")) for part in name.split("/"))
    ]
    return sorted(files, key=lambda file: (file.modified, file.name))


def _without_query(path: str) -> str:
    """A web address's query is no part of the file's name. It often holds a key, which is renewed."""
    return path.partition("?")[0] if path.startswith(("http://", "https://")) else path


def is_delta_table(store: Any, path: str) -> bool:
    return bool(store.isdir(path) and store.isdir(f"{path.rstrip('/')}/{DELTA_LOG}"))


def _refuse_tables(store: Any, root: str, paths: list[str]) -> None:
    tables = [path[: log.start()] for path in paths if (log := TABLE_LOG.search(path, len(root)))]
    above_partitions = re.sub(r"(/[^/]*=[^/]*)+$", "", root)
    if tables or is_delta_table(store, above_partitions):
        raise InputError(
            f"{tables[0] if tables else above_partitions} is a table with a log, so its files also hold "
            "rows that were deleted or moved. For Delta, set `path` to exactly that folder. For Iceberg or "
            "Hudi, use a source of `type: sql`."
        )
