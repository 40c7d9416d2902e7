"""The `monitor` command. Each command imports what it needs, so that the light ones start fast."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli import reading, running, setting_up, upkeep
from monitor.cli.console import fail, options
from monitor.core.errors import InputError, describe

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (setting_up, running, reading, upkeep):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"monitor {version('shapley-monitor')}")
        raise typer.Exit


@app.callback()
def common(
    config: Annotated[Path | None, typer.Option("--config", "-c", help="The settings file.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log details and tracebacks.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Names the feature behind a rise in a model's loss, and stays quiet otherwise."""
    options.config, options.verbose = config, verbose


def main() -> None:
    # Our own threads do the parallel work; BLAS's would only spin against them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # At Python's default, collections take a fifth of the time that the imports do.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app()
    except Exception as error:
        if options.verbose and not isinstance(error, InputError):
            raise
        hint = "" if isinstance(error, InputError) else " Run `monitor --verbose ...` for details."
        fail(describe(error) + hint)
        sys.exit(1)
