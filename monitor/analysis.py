"""`analyze`: the daemon's own steps on data frames, in a database that lasts as long as the result."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from monitor.config.loading import validate
from monitor.config.registry import model_context
from monitor.config.settings import MonitorSettings
from monitor.contracts import Batch, ModelContext, ModelLoader, Request, Source, Task
from monitor.core.blocks import Block, Chart
from monitor.core.data.durations import parse_duration
from monitor.core.data.inference import stated_categories
from monitor.core.data.values import match_names, table_of
from monitor.core.errors import InputError, nearest
from monitor.core.model import Model
from monitor.pipeline.polling import poll
from monitor.reports import records
from monitor.reports.building import Report, build_report, load_sections
from monitor.reports.drawing import templates
from monitor.reports.formats import save
from monitor.reports.scope import Scope
from monitor.reports.view_loader import Viewer
from monitor.runtime.executors import Threads
from monitor.runtime.job import Job
from monitor.store import incidents
from monitor.store.database import Database


class Frame(Source, frozen=True, arbitrary_types_allowed=True):
    table: pa.Table
    name: str

    def read(self, request: Request) -> Iterator[Batch]:
        for start in range(0, len(self.table), request.batch_rows):
            yield Batch(self.table.slice(start, request.batch_rows), self.name, first_row=start)


class Loaded(ModelLoader, frozen=True):
    model: Any

    def load(self, context: ModelContext) -> Model:
        return context.adopt(self.model)


class Shown:
    """Report sections, which a notebook displays."""

    def __init__(self, report: Report) -> None:
        self.report = report

    @property
    def blocks(self) -> list[Block]:
        return [block for part in self.report.parts for block in part.blocks]

    def _repr_html_(self) -> str:
        return templates().get_template("parts.html").render(report=self.report)


class Analysis:
    """`history` and `incidents` are as `monitor history --json` and `monitor incidents --json`."""

    def __init__(self, job: Job, db: Database) -> None:
        self.viewer = Viewer(job, db)
        with db.read() as connection:
            self.history = records.history_entries(connection, job.settings)
            self.incidents = [incident.to_json() for incident in incidents.find(connection)]

    @property
    def contributions(self) -> pd.DataFrame:
        """Each feature's mean contribution to the loss, by window."""
        starts = pd.to_datetime([entry["start"] for entry in self.history], utc=True)
        index = starts.tz_convert(self.viewer.job.settings.timezone)
        return pd.DataFrame([entry["contributions"] for entry in self.history], index)

    @cached_property
    def charts(self) -> dict[str, Chart]:
        """The default report's charts by title; each has a Vega-Lite `spec`."""
        return {block.title: block for block in self.show().blocks if isinstance(block, Chart)}

    def show(self, *sections: str | dict[str, Any], period: str | timedelta = "7d") -> Shown:
        """Sections by name or with their options; the default ones if none is given."""
        return Shown(
            build_report(self.viewer, load_sections(sections, Path.cwd()), Scope(parse_duration(period)))
        )

    def save(self, path: str | Path, sections: Sequence[Any] = (), period: str | timedelta = "7d") -> None:
        """Write the report, as HTML, Markdown or Word according to the file's name."""
        sections = [sections] if isinstance(sections, str) else sections
        save(self.show(*sections, period=period).report, Path(path))

    def _repr_html_(self) -> str:
        return self.show()._repr_html_()


def analyze(
    model: Any,
    reference: pd.DataFrame | None,
    live: pd.DataFrame,
    time: str = "timestamp",
    label: str = "label",
    window: str | timedelta = "1d",
    *,
    threads: int | None = None,
    **settings: Any,
) -> Analysis:
    """Monitor `live` as the daemon would, with nothing to set up.

    `settings` are `prediction`, and a monitor's as in monitor.yaml. `model` or `reference` may be None.
    """
    job = job_of_frames(model, reference, live, time, label, window=window, **settings)
    folder = tempfile.mkdtemp(prefix="shapley-monitor-")
    db = Database(f"sqlite:///{Path(folder, 'db')}", durable=False)
    weakref.finalize(job, _discard, db, folder)
    db.upgrade()
    for error in poll(job, db, Threads(threads), routes={}).errors.values():
        raise InputError(error)
    return Analysis(job, db)


def job_of_frames(
    model: Any,
    reference: pd.DataFrame | None,
    live: pd.DataFrame,
    time: str = "timestamp",
    label: str = "label",
    task: Task | None = None,
    prediction: str | list[str] | None = None,
    **settings: Any,
) -> Job:
    if not isinstance(live, pd.DataFrame) or not isinstance(reference, pd.DataFrame | None) or live.empty:
        raise InputError("live must be a DataFrame with rows, and reference a DataFrame or None.")
    found = [str(name) for frame in (live, reference) if frame is not None for name in frame.columns]
    if label != "label" and label not in match_names(found, [label]):
        raise InputError(f'There is no column "{label}" to take labels from. {nearest(label, found)}')
    read = None if model is None else model_context(task).adopt(model)
    if task is None and read is None:
        raise InputError('With no model, state the task: "binary", "multiclass" or "regression".')
    columns = {
        "id": None,
        "time": time,
        "label": label,
        "prediction": prediction,
        **settings.pop("columns", {}),
    }
    ready: dict[str, Any] = {"predictions": Frame(table=table_of(live), name="live")}
    if reference is not None:
        ready["reference"] = Frame(table=table_of(reference), name="reference")
    if read is not None:
        ready["model"] = Loaded(model=read)
        task = task or read.task
    values = {"name": "model", "task": task, "columns": columns}
    if read is not None and read.coded:
        values["categories"] = stated_categories(live if reference is None else reference)
    values |= dict.fromkeys(ready, "given") | settings
    return Job.from_settings(validate(MonitorSettings, values, Path.cwd(), "analyze"), Path.cwd(), **ready)


def _discard(db: Database, folder: str) -> None:
    db.close()
    shutil.rmtree(folder, ignore_errors=True)
