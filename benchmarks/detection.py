"""Detection on simulated streams: a hidden fault, false alarms, and the cost of a long history."""

from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

from benchmarks.common import START, boosted, configure, logged, project, timed
from monitor import analyze
from monitor.config.loading import load_settings
from monitor.daemon import Daemon
from monitor.pipeline.checking import CheckRunner
from monitor.pipeline.evaluate import evaluate
from monitor.store import verdicts, windows
from monitor.store.monitor_store import MonitorStore


def dated(rows, per_window):
    return rows.assign(
        timestamp=START + pd.to_timedelta(np.arange(len(rows)) * 86_400_000 // per_window, "ms")
    )


def one_hot_swap(per_window=2000, onset=30, days=45):
    """Two of 20 equally common one-hot labels trade places, among 1,000 features."""
    rng = np.random.default_rng(0)
    weights, effects = rng.normal(size=980) / np.arange(1, 981) ** 0.6, np.linspace(-1, 1, 20)

    def draw(count, swap_from):
        numbers, kind = rng.normal(size=(count, 980)).astype("float32"), rng.integers(20, size=count)
        day = rng.normal(0, 0.25, count // per_window).repeat(per_window)  # Good and bad days.
        label = rng.random(count) < expit(numbers @ weights + effects[kind] + day - 1.5)
        kind = np.where((np.arange(count) >= swap_from) & np.isin(kind, [0, 19]), 19 - kind, kind)
        hot = pd.DataFrame(np.eye(20, dtype="float32")[kind]).add_prefix("kind_")
        return pd.concat([pd.DataFrame(numbers).add_prefix("x"), hot], axis=1), label.astype(int)

    model, frames = boosted(*draw(40_000, np.inf), trees=150, depth=4), []
    for count, swap_from in ((10_000, np.inf), (days * per_window, onset * per_window)):
        inputs, label = draw(count, swap_from)
        frames.append(dated(inputs.assign(label=label), per_window))
    found = analyze(model, *frames)
    loss = np.array([entry["loss"] for entry in found.history])
    named = [
        f"{incident['culprits'][0]['feature']} from window {(pd.Timestamp(incident['onset']) - START).days}, "
        f"paged at {(pd.Timestamp(incident['detected']) - START).days}"
        for incident in found.incidents
        if incident["severity"] == "critical"
    ]
    moved = (loss[onset:].mean() - loss[:onset].mean()) / loss[:onset].std()
    yield (
        f"kind_0 and kind_19 swapped at window {onset}, among 1,000 features",
        f"{'; '.join(named) or 'missed'}; overall loss moved by {moved:.1f} of its daily spread",
    )


def clean_stream(seed, features, per_window, days, offset=0.0, tail=None):
    """Correlated features, and days that differ in their inputs and in their outcomes."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=features) / np.arange(1, features + 1) ** 0.7

    def draw(count_days, size):
        inputs = rng.normal(size=(count_days * size, features)).astype("float32")
        inputs[:, 1::2] += 0.7 * inputs[:, ::2]
        inputs += rng.normal(0, 0.1, (count_days, features)).astype("float32").repeat(size, axis=0)
        risk = inputs @ weights / np.linalg.norm(weights) + rng.normal(0, 0.15, count_days).repeat(size)
        label = (
            risk + rng.standard_t(tail, len(risk)) if tail else rng.random(len(risk)) < expit(risk + offset)
        )
        return pd.DataFrame(inputs).add_prefix("x"), label

    model = (LinearRegression() if tail else LogisticRegression(C=0.1)).fit(*draw(40, 500))
    reference, live = (
        dated(inputs.assign(label=label), per_window)
        for inputs, label in (draw(14, per_window), draw(days, per_window))
    )
    return analyze(model, reference, live, background_rows=100).incidents


def false_alarms():
    cases = {
        "10 features, 500 rows a window": (10, {"features": 10, "per_window": 500, "days": 200}),
        "1,000 features": (3, {"features": 1000, "per_window": 200, "days": 120}),
        "50 rows a window": (10, {"features": 10, "per_window": 50, "days": 200}),
        "50,000 rows a window": (3, {"features": 10, "per_window": 50_000, "days": 70}),
        "1% positives": (10, {"features": 10, "per_window": 500, "days": 200, "offset": -5.1}),
        "heavy-tailed target (Student's t, 2 degrees)": (
            10,
            {"features": 10, "per_window": 500, "days": 200, "tail": 2},
        ),
    }
    for name, (streams, options) in cases.items():
        found = [
            incident["severity"] for seed in range(streams) for incident in clean_stream(seed, **options)
        ]
        yield (
            f"false alarms, {name}",
            (
                f"{found.count('critical')} pages and {found.count('warning')} "
                f"warnings in {streams * options['days']:,} windows"
            ),
        )


def long_history():
    """The history is made long by repeating real windows."""
    times = {}
    with project() as folder:
        logged(50_000, 500, first=0).to_parquet(folder / "log.parquet")
        config = configure(folder, predictions={"type": "file", "path": "log.parquet"}, labels=None)
        with closing(Daemon(load_settings(config))) as daemon:
            daemon.run_once()
            with daemon.db.read() as connection:
                [span] = windows.spans(connection)
                real = windows.load(connection, span.id, stats=True)

            def judge_newest():
                with daemon.db.write() as connection:
                    verdicts.rewind(connection, span.monitor_id, span.last, rows_too=True)
                job = daemon.jobs["m"]
                list(
                    evaluate(
                        MonitorStore.open(daemon.db, job.settings),
                        CheckRunner(job.settings, job.checks),
                        job.models,
                    )
                )

            times[100] = timed(judge_newest, 10)[0]
            with daemon.db.write() as connection:
                for back in range(1, 9901):
                    start = START - timedelta(days=back)
                    windows.save(
                        connection,
                        span.id,
                        span.names,
                        replace(real[back % 100], start=start, end=start + timedelta(days=1)),
                        start,
                    )
            times[10_000] = timed(judge_newest, 10)[0]
    yield (
        "judging a window after 10,000 windows against after 100",
        f"{1000 * times[10_000]:.0f} ms against {1000 * times[100]:.0f} ms",
    )


CASES = [one_hot_swap, false_alarms, long_history]
