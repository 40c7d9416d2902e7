"""Prometheus metrics, read from the store at each scrape, so they are right after a restart."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from sqlalchemy import Connection, Row
from sqlalchemy.exc import SQLAlchemyError

from monitor.config.settings import Settings
from monitor.core.incidents import Incident
from monitor.core.stats.window import Window
from monitor.store import incidents, monitors, outbox, windows
from monitor.store.database import Database

PREFIX = "shapley_monitor_"
TOP_FEATURES = 20
PATIENCE_SECONDS, STALE_SECONDS = 0.6, 70
OF_INCIDENT = "monitor check severity feature"
# name: (labels, help). A name that ends in `_total` is a counter.
METRICS = {
    "loss": ("monitor", "Mean loss of the newest window with labels."),
    "base_loss": ("monitor", "That window's loss with no feature known."),
    "loss_contribution": (
        "monitor feature",
        "A feature's mean contribution to that loss; the largest, and every culprit.",
    ),
    "performance": (
        "monitor metric",
        "Metrics of the newest window with labels; expected ones of the newest window.",
    ),
    "label_coverage_ratio": ("monitor", "Fraction of rows with a label in the newest window that has any."),
    "incident": (OF_INCIDENT, "Open incidents."),
    "incident_onset_timestamp_seconds": (OF_INCIDENT, "When the incident's first changed window began."),
    "incident_loss_change": (OF_INCIDENT, "Rise in the culprit's loss contribution."),
    "incident_silenced": (OF_INCIDENT, "1 while the incident is silenced."),
    "incident_id": (OF_INCIDENT, "The incident's number, for links."),
    "rows_total": ("monitor", "Predictions stored."),
    "duplicate_rows_total": ("monitor", "Predictions whose id had been seen before."),
    "rejected_rows_total": ("monitor reason", "Rows set aside."),
    "waiting_labels": ("monitor", "Labels whose prediction has not arrived."),
    "last_success_timestamp_seconds": (
        "monitor",
        "End of the last poll without an error; 0 if there was none.",
    ),
    "poll_interval_seconds": ("monitor", "The monitor's `every` setting."),
    "failing": ("monitor", "1 if the last poll had an error."),
    "lag_seconds": ("monitor", "How long ago the newest window with rows ended; 0 while it lasts."),
    "label_lag_seconds": ("monitor", "How far the newest window with labels is behind the newest window."),
    "window_seconds": ("monitor", "The monitor's `window` setting."),
    "step_duration_seconds": ("monitor step", "How long each step took when it last ran."),
    "step_errors_total": ("monitor step", "Failures by step."),
    "outbox_messages": ("monitor notifier", "Notifications that have not been delivered."),
    "store_up": ("", "1 if the database answered this scrape."),
}
Sample = tuple[str, tuple[str, ...], float | None]


def scrape(settings: Settings, db: Database) -> bytes:
    try:
        with db.read() as connection:
            samples = [*_samples(settings, connection), ("store_up", (), 1)]
    except SQLAlchemyError:
        samples = [("store_up", (), 0)]
    return generate_latest(_Collected(samples))


class PromptScrapes:
    """Busy polls can keep a scrape waiting seconds for the GIL. It then gets the last answer."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._reading: Future[bytes] | None = None
        self._last = (float("-inf"), b"")

    def get(self, settings: Settings, db: Database) -> bytes:
        if self._reading is None or self._reading.done():
            self._reading = self._pool.submit(self._read, settings, db)
        made, text = self._last
        try:
            return self._reading.result(PATIENCE_SECONDS if time.monotonic() - made < STALE_SECONDS else None)
        except TimeoutError:
            return text

    def _read(self, settings: Settings, db: Database) -> bytes:
        self._last = time.monotonic(), scrape(settings, db)
        return self._last[1]


class _Collected:
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples = samples

    def collect(self) -> Iterable[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, labels, value in self._samples:
            if name not in families:
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                families[name] = kind(PREFIX + name, METRICS[name][1], labels=METRICS[name][0].split())
            if value is not None:
                families[name].add_metric(labels, value)
        return [family for family in families.values() if family.samples]


def _samples(settings: Settings, connection: Connection) -> Iterator[Sample]:
    now = datetime.now(UTC)
    statuses = monitors.by_name(connection)
    spans = windows.spans(connection)
    depth = outbox.depth(connection)
    newest, labelled = windows.newest(connection, False), windows.newest(connection, True)
    current = {span.monitor_id: span for span in spans}
    # A new version has no labels at first; until it does, the last one's loss is given.
    scored = {span.monitor_id: span for span in spans if span.id in labelled}
    still_open: dict[str, list[Incident]] = {}
    for incident in incidents.find(connection, state="open"):
        still_open.setdefault(incident.monitor, []).append(incident)
    for monitor in settings.monitors:
        name, status = monitor.name, statuses.get(monitor.name)
        yield "poll_interval_seconds", (name,), monitor.every.total_seconds()
        yield "window_seconds", (name,), monitor.window.total_seconds()
        if status is None:
            continue
        yield from _health(status)
        yield from _incidents(still_open.get(name, []), now)
        for notifier in settings.routes:
            yield "outbox_messages", (name, notifier), depth.get((status.id, notifier), 0)
        if status.id not in current:
            continue
        last = newest[current[status.id].id]
        yield "lag_seconds", (name,), max((now - last.end).total_seconds(), 0)
        metrics = {key: value for key, value in last.metrics.items() if key.startswith("expected_")}
        if span := scored.get(status.id):
            window, metrics = labelled[span.id], labelled[span.id].metrics | metrics
            yield "label_lag_seconds", (name,), (last.end - window.end).total_seconds()
            yield from _loss(name, window, span.names, still_open.get(name, []))
        else:
            yield "label_coverage_ratio", (name,), 0
        yield from (("performance", (name, key), value) for key, value in metrics.items())


def _health(status: Row[Any]) -> Iterator[Sample]:
    labels = (status.name,)
    yield "rows_total", labels, status.rows
    yield "duplicate_rows_total", labels, status.duplicates
    yield "waiting_labels", labels, status.early_labels
    yield "failing", labels, bool(status.error)
    succeeded = status.last_success.timestamp() if status.last_success else 0
    yield "last_success_timestamp_seconds", labels, succeeded
    # Counters start at zero, or `increase` would miss their first step.
    by_label = {
        "rejected_rows_total": {"malformed": 0} | status.rejected,
        "step_errors_total": dict.fromkeys(status.step_seconds, 0) | status.step_errors,
        "step_duration_seconds": status.step_seconds,
    }
    for metric, values in by_label.items():
        yield from ((metric, (*labels, label), value) for label, value in values.items())


def _incidents(still_open: list[Incident], now: datetime) -> Iterator[Sample]:
    alike: dict[tuple[str, ...], list[Incident]] = {}
    for one in still_open:
        alike.setdefault((one.monitor, one.check, one.severity, one.feature), []).append(one)
    for labels, group in alike.items():
        first = group[0]
        yield "incident", labels, len(group)
        yield "incident_id", labels, first.id
        yield "incident_onset_timestamp_seconds", labels, first.onset.timestamp()
        yield "incident_loss_change", labels, first.loss_change
        yield "incident_silenced", labels, all(one.is_silenced(now) for one in group)


def _loss(name: str, window: Window, features: list[str], still_open: list[Incident]) -> Iterator[Sample]:
    yield "loss", (name,), window.loss
    yield "base_loss", (name,), window.base_loss
    yield "label_coverage_ratio", (name,), window.labelled / window.rows
    if window.contributions is not None:
        blamed = {culprit.feature for one in still_open for culprit in one.culprits}
        shown = set(np.argsort(-np.abs(window.contributions))[:TOP_FEATURES].tolist())
        shown |= {at for at, feature in enumerate(features) if feature in blamed} if blamed else set()
        for at in sorted(shown):
            yield "loss_contribution", (name, features[at]), float(window.contributions[at])
