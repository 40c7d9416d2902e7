"""Commands that do the work."""

import logging
import queue
import signal
import sys
import uuid
from contextlib import closing, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from monitor.cli.console import Config, Name, fail, progress, read_settings, settings_path, store
from monitor.core.errors import InputError, describe
from monitor.core.incidents import graver

if TYPE_CHECKING:
    from monitor.config.settings import Settings
    from monitor.daemon import Daemon

app = typer.Typer()
db_app = typer.Typer(help="Look after the database.", no_args_is_help=True)
app.add_typer(db_app, name="db")

log = logging.getLogger("monitor")


class Level(StrEnum):
    info = "info"
    warning = "warning"
    critical = "critical"


@app.command()
def run(
    once: Annotated[
        bool,
        typer.Option("--once", help="Catch up and exit; non-zero if a monitor failed or it was stopped."),
    ] = False,
    fail_on: Annotated[
        Level | None, typer.Option(help="With --once: exit 3 if such an incident, or a graver one, is open.")
    ] = None,
    json_logs: Annotated[bool, typer.Option("--json-logs", help="Log one JSON object per line.")] = False,
    config: Config = None,
) -> None:
    """Run the daemon. SIGTERM stops it cleanly, and SIGHUP reloads settings, models and references."""
    if once:
        settings = read_settings(config, json_logs)
        raise typer.Exit(1 if catch_up(settings) else _status(settings, fail_on) if fail_on else 0)
    if fail_on:
        raise InputError("--fail-on goes with --once.")
    # Before the slow imports, so that an early signal is not fatal.
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        signal.signal(getattr(signal, name, signal.SIGTERM), lambda number, frame: signals.put(number))
    settings = read_settings(config, json_logs)
    from monitor.daemon import Daemon
    from monitor.web.app import serving

    # A scrape waits for the GIL many times; by default each wait can take 5 ms.
    sys.setswitchinterval(0.0005)
    with closing(Daemon(settings)) as daemon, serving(daemon):
        daemon.start()
        log.info("Running. The dashboard is at %s/", settings.url)
        while _next(signals) not in (signal.SIGTERM, signal.SIGINT):
            _reload(daemon, settings_path(config))
        log.info("Stopping.")
        daemon.stopping.set()


def _next(signals: queue.SimpleQueue[int]) -> int:
    """Handlers run in the main thread, but a signal that another thread receives does not wake it."""
    while True:
        with suppress(queue.Empty):
            return signals.get(timeout=0.5)


def catch_up(settings: "Settings") -> dict[str, str]:
    """Run every monitor until it has nothing left to do. Returns the errors, which are logged."""
    # Until there is a daemon to stop, there is no batch to finish either.
    signal.signal(signal.SIGTERM, lambda number, frame: _exit_cut_short())
    from monitor.daemon import Daemon
    from monitor.reports import records

    with closing(Daemon(settings)) as daemon:
        signal.signal(signal.SIGTERM, lambda number, frame: daemon.stopping.set())
        with progress(daemon):
            daemon.run_once()
        if daemon.stopping.is_set():
            _exit_cut_short()
        if not daemon.errors:
            with daemon.db.read() as connection:
                for name in daemon.jobs:
                    log.info("%s", records.status_line(connection, name))
    return daemon.errors


def _status(settings: "Settings", level: Level) -> int:
    """A monitor that has judged nothing has no incidents either, which must not pass."""
    from monitor.reports.health import coverage_of
    from monitor.store import incidents

    with store(settings) as db, db.read() as connection:
        found = [one for m in settings.monitors for one in incidents.find(connection, m.name, state="open")]
        coverages = {monitor.name: coverage_of(connection, monitor) for monitor in settings.monitors}
    grave = [one for one in found if graver(one.severity, level.value) == one.severity]
    blind = {name: one.reason for name, one in coverages.items() if not one.is_judging}
    for one in grave:
        fail(f"{one.monitor}: incident {one.id} is open ({one.severity}). {one.summary}")
    for name, reason in blind.items():
        fail(f"{name} could not be judged. {reason}")
    return 3 if grave else 2 if blind else 0


def _exit_cut_short() -> NoReturn:
    fail("The run was cut short by SIGTERM, so rows may be unread and incidents unfound. Run it again.")
    sys.exit(128 + signal.SIGTERM)


def _reload(daemon: "Daemon", path: Path) -> None:
    from monitor.config.loading import load_settings
    from monitor.web.access import require_tokens

    try:
        require_tokens(settings := load_settings(path))
        daemon.reload(settings)
        log.info("Reloaded %s.", path)
    except Exception as error:
        log.error("Keeping the old settings: %s", describe(error))


@app.command()
def rebuild(
    name: Name,
    reread: Annotated[
        bool, typer.Option("--reread", help="Also read the sources again from their start.")
    ] = False,
    config: Config = None,
) -> None:
    """Recompute a monitor's explanations and history from its stored rows."""
    from monitor.daemon import Daemon

    settings = read_settings(config)
    with closing(Daemon(settings)) as daemon:
        job = daemon.jobs[settings.monitor(name).name]
        with progress(daemon):
            daemon.rebuild(job, reread)
    if daemon.errors:
        raise typer.Exit(1)
    print(f"Rebuilt {name}.")


@app.command()
def notify(
    test: Annotated[bool, typer.Option("--test", help="Send a test message to every notifier.")] = False,
    config: Config = None,
) -> None:
    """Send what waits in the outbox now, or a test message."""
    from monitor.config.loading import build_notifiers
    from monitor.contracts import Message
    from monitor.pipeline.deliver import deliver, send_now

    settings = read_settings(config)
    notifiers, failed = build_notifiers(settings), False
    if not test:
        with store(settings) as db:
            return deliver(db, notifiers, settings.url, retry_now=True)
    text = "If you can read this, incidents will reach you."
    for name, notifier in notifiers.items():
        try:
            send_now(
                notifier, Message("test", str(uuid.uuid4()), "[test] Shapley Monitor", text, settings.url)
            )
            print(f"{name}: sent")
        except Exception as error:
            print(f"{name}: failed: {describe(error)}")
            failed = True
    raise typer.Exit(failed)


@db_app.command()
def upgrade(config: Config = None) -> None:
    """Migrate the database to this release. Other commands do so too when they start."""
    with store(read_settings(config)):
        print("The database is up to date.")
