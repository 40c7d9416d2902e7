"""One poll of one monitor: the way of a row from its source to an incident."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Row

from monitor.core.errors import describe
from monitor.executors import Threads
from monitor.job import Job
from monitor.settings import NotifySettings
from monitor.steps.aggregate import aggregate
from monitor.steps.deliver import announce
from monitor.steps.evaluate import evaluate, watch_clock
from monitor.steps.explain import explain
from monitor.steps.ingest import ingest
from monitor.steps.prepare import prepare
from monitor.steps.prune import prune
from monitor.store import monitors
from monitor.store.database import Database

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    caught_up: bool = True
    errors: dict[str, str] = field(default_factory=dict)  # by step
    seconds: dict[str, float] = field(default_factory=dict)

    def attempt(self, step: str, work: Callable[[], bool | None]) -> bool:
        """Run a step. Returns False only if it ran out of time; a failure lets the next step run."""
        started = time.perf_counter()
        try:
            self.caught_up = work() is not False
        except Exception as error:
            self.errors[step] = describe(error)
            log.debug("The step %s failed", step, exc_info=True)
        self.seconds[step] = time.perf_counter() - started
        return self.caught_up


def poll(
    job: Job,
    db: Database,
    executor: Threads,
    routes: Mapping[str, NotifySettings],
    keep_going: Callable[[], bool] = lambda: True,
) -> Outcome:
    """The caller holds the monitor's lock. Each step stores its work, so any may be cut short."""
    status, outcome = register(job, db), Outcome()
    if moved := status.windowing != str(job.settings.windowing):
        outcome.errors["prepare"] = f"The window or zone changed. Run `monitor rebuild {job.name}`."
    else:
        outcome.attempt("prepare", lambda: prepare(job, db))
    # A monitor that has never run is refused whole; a running one keeps its rows coming in.
    refused = moved or (outcome.errors and not status.rows)
    steps: dict[str, Callable[[], bool | None]] = {
        "predictions": lambda: ingest(job, db, "predictions", keep_going),
        "explain": lambda: explain(job, db, executor, keep_going),
        "labels": lambda: "labels" not in job.sources or ingest(job, db, "labels", keep_going),
        "aggregate": lambda: aggregate(job, db, executor.threads, keep_going),
        # Windows that are out of date must not be judged.
        "evaluate": lambda: "aggregate" in outcome.errors or evaluate(job, db, keep_going),
        "prune": lambda: prune(job, db),
    }
    if refused or all(outcome.attempt(name, work) for name, work in steps.items()):
        outcome.attempt("watch", lambda: watch_clock(job, db))
        outcome.attempt("announce", lambda: announce(job.id, db, routes))
    _record(job, db, outcome)
    return outcome


def register(job: Job, db: Database) -> Row[Any]:
    with db.read() as connection:
        status = monitors.find(connection, job.name)
    if status is None or (not status.rows and status.windowing != str(job.settings.windowing)):
        with db.write() as connection:
            status = monitors.register(connection, job.name, str(job.settings.windowing))
    job.id = status.id
    return status


def _record(job: Job, db: Database, outcome: Outcome) -> None:
    now, error = datetime.now(UTC), next(iter(outcome.errors.values()), None)
    with db.write() as connection:
        status = monitors.get(connection, job.id)
        counts = {step: status.step_errors.get(step, 0) + 1 for step in outcome.errors}
        monitors.change(
            connection,
            job.id,
            error=error,
            failing_since=error and (status.failing_since or now),
            last_success=status.last_success if error else now,
            step_seconds=status.step_seconds | outcome.seconds,
            step_errors=status.step_errors | counts,
        )
