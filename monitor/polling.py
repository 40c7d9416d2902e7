"""One poll of one monitor: the way of a row from its source to the outbox."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from monitor.core.errors import describe
from monitor.executors import Threads
from monitor.job import Job
from monitor.settings import NotifySettings
from monitor.steps import Progress
from monitor.steps.aggregate import aggregate
from monitor.steps.announce import announce
from monitor.steps.evaluate import evaluate
from monitor.steps.explain import explain
from monitor.steps.ingest import ingest
from monitor.steps.prepare import prepare
from monitor.steps.prune import prune
from monitor.steps.reconcile import reconcile
from monitor.steps.watch import watch_clock
from monitor.store import monitors
from monitor.store.database import Database

# Told the step, and how many rows it has just finished.
KeepGoing = Callable[[str, int], bool]
log = logging.getLogger(__name__)


def poll(
    job: Job,
    db: Database,
    executor: Threads,
    routes: Mapping[str, NotifySettings],
    keep_going: KeepGoing = lambda step, rows: True,
) -> "Turn":
    """The caller holds the monitor's lock."""
    stored = job.register(db)
    turn = Turn(job, db, keep_going)

    turn.run("reconcile", reconcile)
    refused = bool(turn.errors)
    if not refused:
        turn.run("prepare", prepare)
        # A monitor that has never run is refused whole; a running one keeps its rows coming in.
        refused = bool(turn.errors) and not stored.rows

    if not refused:
        turn.run("predictions", ingest, "predictions")
        turn.run("explain", explain, executor)
        if "labels" in job.sources:
            turn.run("labels", ingest, "labels")
        turn.run("aggregate", aggregate, executor.threads)
        if "aggregate" not in turn.errors:  # Windows that are out of date must not be judged.
            turn.run("evaluate", evaluate)
        turn.run("prune", prune)
    turn.run("watch", watch_clock)
    turn.run("announce", announce, routes)
    turn.record()
    return turn


@dataclass
class Turn:
    """Runs steps until its time is up. One that fails is noted, and the next one runs."""

    job: Job
    db: Database
    keep_going: KeepGoing
    caught_up: bool = True
    errors: dict[str, str] = field(default_factory=dict)  # by step
    seconds: dict[str, float] = field(default_factory=dict)

    def run(self, name: str, step: Callable[..., Progress | None], *arguments: Any) -> None:
        if not self.caught_up:
            return
        started = time.perf_counter()
        try:
            if progress := step(self.job, self.db, *arguments):
                with closing(progress):
                    self.caught_up = all(self.keep_going(name, rows) for rows in progress)
        except Exception as error:
            self.errors[name] = describe(error)
            log.debug("The step %s failed", name, exc_info=True)
        self.seconds[name] = time.perf_counter() - started

    def record(self) -> None:
        now = datetime.now(UTC)
        error = next(iter(self.errors.values()), None)
        with self.db.write() as connection:
            before = monitors.get(connection, self.job.id)
            counts = {step: before.step_errors.get(step, 0) + 1 for step in self.errors}
            monitors.change(
                connection,
                self.job.id,
                error=error,
                failing_since=(before.failing_since or now) if error else None,
                last_success=before.last_success if error else now,
                step_seconds=before.step_seconds | self.seconds,
                step_errors=before.step_errors | counts,
            )
