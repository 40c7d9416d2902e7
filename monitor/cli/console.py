"""What all commands share: settings, logs, progress and tables. Results alone go to stdout."""

import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.core.blocks import show
from monitor.core.secrets import redact

if TYPE_CHECKING:
    from monitor.config.settings import Settings
    from monitor.daemon import Daemon
    from monitor.store.database import Database

Config = Annotated[
    Path | None, typer.Option("--config", "-c", help="The settings file [default: monitor.yaml].")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Name = Annotated[str, typer.Argument(help="The monitor's name.")]


@dataclass
class Options:
    """Those given before the command's name."""

    config: Path | None = None
    verbose: bool = False


options = Options()


def settings_path(config: Path | None) -> Path:
    return config or options.config or Path("monitor.yaml")


def read_settings(config: Path | None, json_logs: bool = False) -> "Settings":
    from monitor.config.loading import load_settings

    set_up_logs(json_logs)
    return load_settings(settings_path(config))


@contextmanager
def store(settings: "Settings") -> Iterator["Database"]:
    from monitor.store.database import Database

    with closing(Database(settings.database.get_secret_value())) as db:
        db.upgrade()
        yield db


def printable(text: str) -> str:
    """Control characters in users' text must not steer the terminal or forge a log line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def fail(message: str) -> None:
    print("Error: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


class _Logs(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        time = datetime.fromtimestamp(record.created, UTC)
        message = redact(record.getMessage())
        trace = redact(logging.Formatter().formatException(record.exc_info)) if record.exc_info else ""
        line = f"{time.astimezone():%Y-%m-%d %H:%M:%S} {record.levelname} {printable(message)}\n{trace}"
        if self._as_json:
            fields = {"time": time.isoformat(), "level": record.levelname.lower(), "logger": record.name}
            line = json.dumps(fields | {"message": message} | ({"traceback": trace} if trace else {}))
        # Looked up each time, since the progress display redirects it.
        print(line.rstrip("\n"), file=sys.stderr, flush=True)


def set_up_logs(as_json: bool = False) -> None:
    logging.basicConfig(handlers=[_Logs(as_json)], level=logging.WARNING, force=True)
    logging.getLogger("monitor").setLevel(logging.DEBUG if options.verbose else logging.INFO)


@contextmanager
def progress(daemon: "Daemon") -> Iterator[None]:
    """A bar for the running step, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.completed:,.0f} rows"),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("loading", total=None)
        done: Counter[tuple[str, str]] = Counter()

        def report(name: str, step: str, rows: int) -> None:
            done[name, step] += rows
            total = None if step == "predictions" else done[name, "predictions"] or None
            bar.update(task, description=f"{name}: {step}", total=total, completed=done[name, step])

        daemon.progress = report
        yield


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], empty: str = "") -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    colours = {"critical": "bold red", "warning": "yellow"}
    table = Table(box=None, header_style="bold", pad_edge=False)
    rows = list(rows)
    if not rows:
        print(empty)
        return
    for index, column in enumerate(columns):
        numbers = any(isinstance(row[index], int | float) for row in rows)
        short = all(len(show(row[index])) <= 25 for row in rows)
        table.add_column(Text(column), justify="right" if numbers else "left", no_wrap=short, overflow="fold")
    for row in rows:
        table.add_row(*(Text(text := printable(show(cell)), colours.get(text, "")) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)
