"""`monitor check`: the real steps on each monitor's first rows, in a database that is thrown away."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from monitor.config.loading import build_notifiers
from monitor.config.settings import Settings
from monitor.contracts import Batch, Request, Source
from monitor.core.errors import describe
from monitor.core.stats.series import Series
from monitor.core.stats.window import Window, more_than_a_few
from monitor.pipeline.polling import poll
from monitor.reports.building import load_sections
from monitor.runtime.executors import Threads
from monitor.runtime.job import Job
from monitor.store import monitors, windows
from monitor.store.database import Database
from monitor.web.access import require_tokens

TRIED_ROWS = 5000
Result = tuple[str, bool, str]  # subject, whether it passed, remark


class FirstRows(Source, frozen=True):
    source: Source
    most: int

    def read(self, request: Request) -> Iterator[Batch]:
        left = self.most
        for batch in self.source.read(request):
            yield replace(batch, rows=batch.rows and batch.rows[:left])
            if (left := left - len(batch.rows or ())) <= 0:
                return


def try_out(settings: Settings) -> Iterator[Result]:
    require_tokens(settings)
    jobs = [Job.from_settings(monitor, settings.folder) for monitor in settings.monitors]
    notifiers = build_notifiers(settings)
    for report in settings.reports:
        load_sections(report.sections, settings.folder)
    yield "settings", True, f"valid; notifiers: {', '.join(notifiers) or 'none'}"
    if not (url := settings.database.get_secret_value()).startswith("sqlite"):
        try:
            with closing(Database(url)) as db, db.read():
                yield "database", True, "reached"
        except Exception as error:
            yield "database", False, describe(error)
    with tempfile.TemporaryDirectory() as folder, closing(Database(f"sqlite:///{Path(folder, 'db')}")) as db:
        db.upgrade()
        for job in jobs:
            yield from ((job.name, passed, remark) for passed, remark in _try(job, db))


def _try(job: Job, db: Database) -> Iterator[tuple[bool, str]]:
    if "reference" in job.sources and job.sources["reference"].accepts_push:
        job = Job.from_settings(job.settings.model_copy(update={"reference": None}), job.folder)
    sources = dict(job.sources)
    for stream, most in (("predictions", TRIED_ROWS), ("labels", 20 * TRIED_ROWS)):
        if stream in sources and not sources[stream].accepts_push:
            sources[stream] = FirstRows(source=sources[stream], most=most)
    errors = poll(replace(job, sources=sources), db, Threads(), routes={}).errors
    yield from ((False, error) for error in dict.fromkeys(errors.values()))
    if errors:
        return
    with db.read() as connection:
        status = monitors.by_name(connection)[job.name]
        spans = windows.spans(connection, status.id)
        tried = [window for span in spans for window in windows.load(connection, span.id, stats=True)]
    for loaded in job.models.loaded.values():
        yield True, _of_model(loaded.series)
    if not status.rows:
        yield job.sources["predictions"].accepts_push, "no predictions yet"
        return

    aside = "".join(f"; {count} set aside as {reason}" for reason, count in status.rejected.items())
    labelled = sum(window.labelled for window in tried)
    usable = not more_than_a_few(sum(status.rejected.values()), status.rows)
    yield usable, f"tried {status.rows:,} rows, of which {labelled:,} have a label{aside}"
    if status.duplicates > status.rows:
        yield False, f"{status.duplicates:,} more repeat an id, and would be lost. columns.id must be unique."
    if status.early_labels and not labelled and status.rows < TRIED_ROWS:
        yield False, f"none of {status.early_labels:,} labels matches a prediction. Check the ids."
    if not labelled and "labels" not in job.sources:
        yield True, "without labels no feature can be blamed. If there are any, set columns.label or labels"
    if job.settings.model:
        yield _of_agreement(tried)


def _of_model(series: Series) -> str:
    card = series.card
    fidelity = "" if card.fidelity is None else f"; fidelity R2 {card.fidelity:.3f}"
    return f"{card.description}; {len(series.features)} features; {card.exactness}{fidelity}"


def _of_agreement(tried: list[Window]) -> tuple[bool, str]:
    stats = [window.stats.predictions for window in tried]
    compared, differing = sum(one.compared for one in stats), sum(one.mismatched for one in stats)
    if not compared:
        return True, "set columns.prediction to have the model compared with the log"
    if not more_than_a_few(differing, compared):
        return (
            True,
            f"the model reproduces the logged prediction in {compared - differing:,} of {compared:,} rows",
        )
    example = next(one.mismatch for one in stats if one.mismatched)
    return False, (
        f"the model does not reproduce the logged prediction in {differing:,} of {compared:,} rows: "
        f"{example}. Its attributions would be wrong. Check its version, how features are encoded in the "
        "log, and the scale and order of columns.prediction."
    )
