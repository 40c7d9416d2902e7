"""Commands that show what is stored, and those that answer an incident."""

import sys
from collections import defaultdict
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.cli.console import AsJson, Config, Name, print_json, print_table, read_settings, store
from monitor.core.blocks import show
from monitor.core.data.durations import parse_duration

if TYPE_CHECKING:
    from monitor.config.settings import Settings
    from monitor.core.incidents import Incident

USUAL_WINDOWS = 14
app = typer.Typer()
Number = Annotated[int, typer.Argument(metavar="ID", help="From `monitor incidents`.")]
Note = Annotated[str, typer.Option(help="For the others on call.")]


class Format(StrEnum):
    html = "html"
    md = "md"
    docx = "docx"


@app.command()
def incidents(as_json: AsJson = False, config: Config = None) -> None:
    """Every incident, open and resolved."""
    print_incidents(read_settings(config), as_json)


def print_incidents(settings: "Settings", as_json: bool = False) -> None:
    from monitor.store.incidents import find

    with store(settings) as db, db.read() as connection:
        found = find(connection)
    if as_json:
        return print_json([incident.to_json() for incident in found])
    zones = {monitor.name: monitor.windowing.zone for monitor in settings.monitors}

    def row(one: "Incident") -> list[str | None]:
        times = (
            f"{time.astimezone(zones.get(one.monitor, UTC)):%Y-%m-%d %H:%M}" if time else None
            for time in (one.detected, one.resolved)
        )
        return [str(one.id), one.monitor, one.severity, one.state, *times, one.summary]

    columns = ["id", "monitor", "severity", "state", "detected", "ended", "summary"]
    return print_table(columns, map(row, found), "No incidents.")


@app.command()
def history(name: Name, as_json: AsJson = False, config: Config = None) -> None:
    """One entry per window."""
    from monitor.reports.records import history_entries

    settings = read_settings(config)
    with store(settings) as db, db.read() as connection:
        entries = history_entries(connection, settings.monitor(name))
    if as_json:
        return print_json(entries)
    metric = "rmse" if settings.monitor(name).task == "regression" else "auc"
    by_feature = defaultdict(list)
    for entry in entries:
        for feature, value in entry["contributions"].items():
            by_feature[entry["series"], feature].append(value)
    # From the first windows, so that a lasting fault does not become the usual.
    usual = {key: median(values[:USUAL_WINDOWS]) for key, values in by_feature.items()}

    def row(entry: dict[str, Any]) -> list[Any]:
        rises = {name: value - usual[entry["series"], name] for name, value in entry["contributions"].items()}
        worst = max(rises, key=rises.__getitem__, default=None)
        counts = [entry[key] for key in ("rows", "labelled", "loss")]
        verdict = entry["verdicts"].get("loss_attribution", "judged")
        unjudged = [] if verdict == "judged" or entry["notes"] else [f"{verdict[0].upper()}{verdict[1:]}."]
        notes = " ".join([entry["version"] or "", *entry["notes"], *unjudged]).strip()
        rise = worst and f"{worst} {rises[worst]:+.3g}"
        return [entry["start"][:16].replace("T", " "), *counts, entry["metrics"].get(metric), rise, notes]

    columns = ["start", "rows", "labelled", "loss", metric, "contribution that rose most", "notes"]
    return print_table(columns, map(row, entries), "No windows yet. Run `monitor run --once`.")


@app.command()
def explain(
    name: Name,
    row_id: Annotated[str, typer.Argument(metavar="ID", help="The row's id.")],
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """One row: how its prediction and its loss came about, and its reason codes."""
    from monitor.core.presentation.row_explanation import explain_row
    from monitor.reports.view_loader import Viewer
    from monitor.runtime.job import Job

    settings = read_settings(config)
    with store(settings) as db:
        viewer = Viewer(Job.from_settings(settings.monitor(name), settings.folder), db)
        explanation = explain_row(*viewer.row(row_id), viewer.job.settings.timezone)
    if as_json:
        return print_json(explanation)
    return _print_explanation(explanation)


def _print_explanation(explanation: dict[str, Any], most: int = 15) -> None:
    effects, contributions = explanation["output_contributions"], explanation["contributions"]
    values = explanation["features"]
    ranked = sorted(effects, key=lambda feature: -abs(effects[feature]))
    largest = max(map(abs, effects.values()), default=0) or 1
    rows = [["(average row)", "", explanation["base_output"], "", explanation["base_loss"]]]
    for feature in ranked[:most]:
        effect = effects[feature]
        bar = ("+" if effect > 0 else "-") * round(12 * abs(effect) / largest)
        rows.append([feature, show(values.get(feature)), effect, bar, contributions.get(feature)])
    if rest := ranked[most:]:
        loss = sum(contributions[feature] for feature in rest) if contributions else None
        rows.append([f"({len(rest)} others)", "", sum(effects[feature] for feature in rest), "", loss])
    rows.append(["(this row)", "", explanation["output"], "", explanation["loss"]])
    codes = [
        [rank, code["feature"], "raises" if code["effect"] > 0 else "lowers"]
        for rank, code in enumerate(explanation["reason_codes"], 1)
    ]

    target = "prediction" if explanation["class"] is None else f"probability of {explanation['class']}"
    print_table(["time", target, "label"], [[explanation[key] for key in ("time", "prediction", "label")]])
    print()
    print_table(["feature", "value", explanation["unit"], "", "loss"], rows)
    print()
    print_table(["reason", "feature", target], codes, "This row was not among those explained.")


@app.command()
def rejected(
    name: Name,
    limit: Annotated[int, typer.Option(min=1, help="How many, the newest first.")] = 50,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Rows that could not be used, with the reason."""
    from monitor.reports.records import rejected_rows

    settings = read_settings(config)
    with store(settings) as db, db.read() as connection:
        found = rejected_rows(connection, settings.monitor(name).name, limit)
    if as_json:
        return print_json(found)
    rows = ([one["reason"], one["origin"], one["row"][:300]] for one in found)
    return print_table(["reason", "origin", "row"], rows, "No rows were set aside.")


@app.command()
def metrics(config: Config = None) -> None:
    """Print what /metrics serves."""
    from monitor.web.metrics import scrape

    settings = read_settings(config)
    with store(settings) as db:
        sys.stdout.buffer.write(scrape(settings, db, {}))


@app.command()
def report(
    name: Name,
    out: Annotated[Path, typer.Option(help="The file to write.")],
    kind: Annotated[Format | None, typer.Option("--format", help="Default: from the file's name.")] = None,
    sections: Annotated[str | None, typer.Option(help="Names with commas between, or `all`.")] = None,
    period: Annotated[str, typer.Option(help="How far back from the newest window.")] = "7d",
    since: Annotated[str | None, typer.Option("--from", help="A first date, in place of the period.")] = None,
    until: Annotated[str | None, typer.Option("--to", help="The last date.")] = None,
    version: Annotated[str, typer.Option(help="Only this version's rows.")] = "",
    segment: Annotated[str, typer.Option(help="Only this segment's rows, as column=value.")] = "",
    template: Annotated[Path | None, typer.Option(help="Your own Jinja template.")] = None,
    config: Config = None,
) -> None:
    """Write a report now."""
    from monitor.reports.building import build_report, load_sections
    from monitor.reports.formats import save
    from monitor.reports.scope import Scope, read_dates
    from monitor.reports.view_loader import Viewer
    from monitor.runtime.job import Job

    settings = read_settings(config)
    chosen = load_sections(sections and [part.strip() for part in sections.split(",")], settings.folder)
    with store(settings) as db:
        viewer = Viewer(Job.from_settings(settings.monitor(name), settings.folder), db)
        dates = read_dates(since, until, viewer.job.settings.windowing)
        scope = Scope(parse_duration(period), dates, version=version, segment=segment)
        save(build_report(viewer, chosen, scope), out, kind, template)
    print(f"Wrote {out}.")


@app.command()
def acknowledge(number: Number, note: Note = "", config: Config = None) -> None:
    """Mark an incident as being looked at."""
    from monitor.reports import records

    with store(read_settings(config)) as db, db.write() as connection:
        records.acknowledge(connection, number, note)
    print(f"Acknowledged incident {number}.")


@app.command()
def silence(
    number: Number,
    duration: Annotated[str, typer.Option("--for", help="Such as 4h; 0s ends a silence.")] = "1d",
    note: Note = "",
    config: Config = None,
) -> None:
    """Hold back an incident's notifications for a while."""
    from monitor.reports import records

    settings, length = read_settings(config), parse_duration(duration)
    with store(settings) as db, db.write() as connection:
        incident = records.silence(connection, number, length, note)
    zone = next((one.timezone for one in settings.monitors if one.name == incident.monitor), UTC)
    until = (incident.silenced_until or datetime.now(UTC)).astimezone(zone)
    print(
        f"Incident {number} is "
        + (f"silenced until {until:%Y-%m-%d %H:%M %Z}." if length else "no longer silenced.")
    )


@app.command()
def accept(
    number: Number,
    note: Note = "",
    false_alarm: Annotated[
        bool, typer.Option("--false-alarm", help="Record that nothing was wrong.")
    ] = False,
    config: Config = None,
) -> None:
    """End an incident, and take its level as the new normal."""
    from monitor.reports import records

    with store(read_settings(config)) as db, db.write() as connection:
        records.accept(connection, number, note, false_alarm)
    print(f"Accepted incident {number}. Later windows are compared with its level.")
