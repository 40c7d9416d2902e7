"""Commands for getting started."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli import reading, running
from monitor.cli.console import (
    AsJson,
    Config,
    Name,
    fail,
    print_json,
    print_table,
    printable,
    read_settings,
    settings_path,
)
from monitor.core.errors import InputError

app = typer.Typer()


@app.command()
def demo(
    once: Annotated[bool, typer.Option("--once", help="Print what it found and exit.")] = False,
    folder: Annotated[Path, typer.Option(help="Where the demo's files go.")] = Path("monitor-demo"),
    feed: Annotated[
        float | None, typer.Option(min=0, help="Only write the files, a day every so many seconds.")
    ] = None,
) -> None:
    """Train on real flights, plant a fault, run the monitor, and print what it found."""
    from monitor.onboarding import demo as flights

    typer.echo("Training a model on New York's flights of 2013...", err=True)
    config = flights.write(folder, feed)
    if feed is not None:
        return
    typer.echo("Replaying the year...", err=True)
    if running.catch_up(settings := read_settings(config)):
        raise typer.Exit(1)
    reading.print_incidents(settings)
    print("\n" + flights.verdict(settings))
    if once:
        print(f"\nFor the dashboard, run: monitor run --config {config}")
    else:
        print(f"\nThe dashboard is at {settings.url}/ (Ctrl-C stops it).", flush=True)
        running.run(config=config)


@app.command()
def init(
    data: Annotated[
        str, typer.Option(help="Logged predictions: a file, a folder or a glob; or push, kserve or seldon.")
    ],
    model: Annotated[Path | None, typer.Option(help="The model file; leave out to fit a surrogate.")] = None,
    reference: Annotated[str | None, typer.Option(help="A good period, with labels.")] = None,
    labels: Annotated[str | None, typer.Option(help="Labels, if they are not in the data; or push.")] = None,
    label: Annotated[str | None, typer.Option(help="The label's column, if its name is unusual.")] = None,
    pickle: Annotated[
        bool, typer.Option("--pickle", help="Load the model as a pickle, which runs its code.")
    ] = False,
    python: Annotated[
        Path | None, typer.Option(help="The interpreter of the model's own environment.")
    ] = None,
    folder: Annotated[Path | None, typer.Option(help="Where the model's own modules are.")] = None,
    config: Config = None,
) -> None:
    """Look at a model and a data file, and write a commented monitor.yaml."""
    from monitor.onboarding.scaffold import draft

    path = settings_path(config)
    if path.exists():
        raise InputError(f"{path} exists. Move it away, or name another with --config.")
    environment = {
        name: str(place.absolute()) for name, place in (("python", python), ("folder", folder)) if place
    }
    text = draft(path.resolve().parent, data, model, reference, labels, label, pickle, environment)
    path.write_text(text, "utf-8")
    print(f"Wrote {path}. Read it over, then run `monitor check` and `monitor run`.")
    for line in text.splitlines():
        if "# CHECK" in line:
            print(printable(line))


@app.command()
def check(config: Config = None) -> None:
    """Validate the settings, reach every source, and compare the model with logged predictions."""
    settings, failed = read_settings(config), False
    from monitor.onboarding.preflight import try_out

    for subject, outcome, remark in try_out(settings):
        if outcome == "failed":
            fail(f"{subject}: {remark}")
            failed = True
        else:
            print(f"{outcome:6} {subject}: {printable(remark)}")
    raise typer.Exit(failed)


@app.command("test")
def test_batch(
    name: Name,
    data: Annotated[str, typer.Option(help="The batch: a file, a folder or a glob.")],
    model: Annotated[Path | None, typer.Option(help="A candidate, to compare with the served model.")] = None,
    tolerance: Annotated[float, typer.Option(min=0, help="How much higher its loss may be.")] = 0.02,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Judge a batch or a candidate model. Exit 0: sound; 1: harmful; 2: could not judge."""
    from monitor.gate.files import job_of_files
    from monitor.gate.judging import judge_job
    from monitor.gate.verdict import EXIT_CODES

    verdict = judge_job(lambda: job_of_files(read_settings(config), name, data, model), tolerance)
    if as_json:
        print_json(verdict.to_json())
    else:
        print("\n".join(map(printable, verdict.lines())))
    raise typer.Exit(EXIT_CODES[verdict.verdict])


@app.command()
def plugins(as_json: AsJson = False) -> None:
    """Installed plugins, by kind."""
    from monitor.config.registry import KINDS, installed

    names = {kind: list(installed(kind)) for kind in KINDS}
    if as_json:
        return print_json(names)
    return print_table(["kind", "plugins"], [[kind, ", ".join(found)] for kind, found in names.items()])
