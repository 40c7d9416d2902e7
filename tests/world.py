"""A simulated model and its logs, and a project folder to monitor them in."""

import json
import os
import time
from contextlib import closing
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit
from sqlalchemy import text

from monitor.config.loading import load_settings
from monitor.daemon import Daemon
from monitor.reports.records import history_entries
from monitor.store import inbox, incidents, monitors
from monitor.store.database import Database

START = pd.Timestamp("2024-03-04", tz="UTC")  # a Monday
DAY = pd.Timedelta(days=1)
FEATURES = ["debt", "income", "age", "plan", "noise"]
PLANS = pd.CategoricalDtype(["basic", "family", "plus", "pro"])


def population(count, rng, task="binary"):
    """Debt and income go together; age, plan and noise stand alone; noise has no effect."""
    income = rng.normal(size=count)
    rows = pd.DataFrame(
        {
            "debt": (0.6 * income + 0.8 * rng.normal(size=count)).round(3),
            "income": income.round(3),
            "age": rng.integers(18, 80, count).astype(float),
            "plan": rng.choice(PLANS.categories, count),
            "noise": rng.normal(size=count).round(3),
            "region": rng.choice(["north", "south", "west"], count, p=[0.6, 0.3, 0.1]),
        }
    )
    effect = rows["plan"].map({"basic": 1.0, "family": 0.2, "plus": -0.2, "pro": -1.0})
    risk = (1.2 * rows["debt"] - rows["income"] + (rows["age"] - 49) / 25 + effect).to_numpy(float)
    labels = {
        "binary": (rng.random(count) < expit(risk)).astype(int),
        "regression": (risk + rng.normal(size=count)).round(3),
        "multiclass": np.digitize(risk + rng.logistic(size=count), [-1, 1]),
    }
    return rows.assign(label=labels[task])


@cache
def model(task="binary", depth=3):
    rows = population(12_000, np.random.default_rng(99), task)
    kind = xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier
    fitted = kind(n_estimators=40, max_depth=depth, learning_rate=0.25, enable_categorical=True)
    return fitted.fit(model_inputs(rows).assign(noise=0.0), rows["label"])


def model_inputs(rows):
    known = rows["plan"].where(rows["plan"].isin(PLANS.categories))
    return rows[FEATURES].assign(plan=known.astype(PLANS))


def scored(rows, task="binary", depth=3):
    fitted, inputs = model(task, depth), model_inputs(rows)
    if task == "multiclass":
        return rows.assign(**dict(zip(["p0", "p1", "p2"], fitted.predict_proba(inputs).T, strict=True)))
    score = fitted.predict(inputs) if task == "regression" else fitted.predict_proba(inputs)[:, 1]
    return rows.assign(score=score.astype(float))


def stream(days, per_day=300, seed=0, first_day=0, task="binary", fault=None, depth=3):
    """Logged rows with `id`, `timestamp`, `day`, the score and the label."""
    rows = population(days * per_day, np.random.default_rng([seed, first_day + 1000]), task)
    position = np.arange(len(rows))
    rows["day"] = first_day + position // per_day
    rows["id"] = (rows["day"] + 1000) * 100_000 + position % per_day
    seconds = rows["day"] * 86_400 + position % per_day * 86_400 // per_day
    rows["timestamp"] = START + pd.to_timedelta(seconds, unit="s")
    return scored(fault(rows) if fault else rows, task, depth)


def during(first, last, column, change):
    """A fault: `change` is applied to one column on the days from `first` up to `last`."""

    def fault(rows):
        hit = rows["day"].between(first, last - 1)
        return rows.assign(**{column: rows[column].mask(hit, change(rows[column]))})

    return fault


def shuffled(column):
    return pd.Series(np.random.default_rng(1).permutation(column), column.index)


def swapped(column):
    return column.replace({"basic": "pro", "pro": "basic"})


def day_of(time):
    return (pd.Timestamp(time) - START) / DAY


def same_history(first, second):
    """Equal but for the store's own series numbers, and the last digits."""

    def flat(entries):
        return pd.json_normalize(entries).drop(columns="series").map(lambda v: np.nan if v is None else v)

    pd.testing.assert_frame_equal(flat(first), flat(second), rtol=1e-6, atol=1e-9)
    return bool(first)


class Project:
    """A folder with a model, a reference and settings, run through the daemon's own code."""

    def __init__(self, folder, task="binary", database=None, **settings):
        self.folder, self.task = folder, task
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "scores").mkdir()
        model(task).save_model(folder / "model.json")
        reference = stream(14, 200, seed=7, first_day=-14, task=task)
        reference.drop(columns="day").to_parquet(folder / "reference.parquet")
        prediction = ["p0", "p1", "p2"] if task == "multiclass" else "score"
        self.monitor = {
            "name": "risk",
            "task": task,
            "model": {"type": "xgboost", "path": "model.json"},
            "reference": {"type": "file", "path": "reference.parquet"},
            "predictions": {"type": "file", "path": "scores"},
            "labels": {"type": "file", "path": "labels.csv"},
            "columns": {"prediction": prediction},
            "background_rows": 100,
        }
        self.top = {"database": database} if database else {}
        self._files = 0
        self.configure(**settings)

    def configure(self, top=None, **settings):
        """A setting of None is left out."""
        self.monitor = {k: v for k, v in (self.monitor | settings).items() if v is not None}
        self.top |= top or {}
        self.config.write_text(json.dumps({"monitors": [self.monitor]} | self.top))
        return self

    @property
    def config(self):
        return self.folder / "monitor.yaml"

    def log(self, rows, labels=True):
        self._files += 1
        keep_label = "labels" not in self.monitor
        path = self.folder / "scores" / f"{self._files:04}.parquet"
        rows.drop(columns=["day"] if keep_label else ["day", "label"], errors="ignore").to_parquet(path)
        return self.label(rows) if labels and not keep_label else self

    def label(self, rows):
        path = self.folder / "labels.csv"
        rows[["id", "label"]].to_csv(path, mode="a", header=not path.exists(), index=False)
        return self

    def daemon(self):
        return closing(Daemon(load_settings(self.config)))

    def run(self, fails=None):
        """Catch up, as `monitor run --once` does. `fails` is a pattern that the error must match."""
        with self.daemon() as daemon:
            daemon.run_once()
        if fails is None:
            assert daemon.errors == {}
        else:
            with pytest.raises(ValueError, match=fails):
                raise ValueError(" ".join(daemon.errors.values()))
        return self

    def query(self, ask):
        settings = load_settings(self.config)
        with closing(Database(settings.database.get_secret_value())) as db, db.write() as connection:
            return ask(connection, settings.monitors[0])

    def history(self):
        return self.query(history_entries)

    def status(self):
        return self.query(lambda connection, monitor: monitors.find(connection, monitor.name))

    def rejected(self):
        monitor = self.status().id
        return self.query(lambda connection, _: inbox.rejected(connection, monitor, 1000))

    def incidents(self, *severities, check=None):
        found = [one.to_json() for one in self.query(lambda connection, _: incidents.find(connection))]
        return [
            i
            for i in found
            if i["severity"] in (severities or [i["severity"]]) and check in (None, i["check"])
        ]


def aged(path, seconds=3600):
    """Make a file look as if it was written a while ago."""
    os.utime(path, (time.time() - seconds,) * 2)
    return path


def pages(project):
    return [
        (i["culprits"][0]["feature"] if i["culprits"] else None, day_of(i["onset"]), i["state"])
        for i in project.incidents("critical")
    ]


def incident_states(project, check):
    return [(i["severity"], day_of(i["onset"]), i["state"]) for i in project.incidents(check=check)]


def summaries(project, check):
    return " ".join(incident["summary"] for incident in project.incidents(check=check))


def table_rows(project, table):
    return project.query(lambda c, _: c.scalar(text(f"SELECT count(*) FROM {table}")))


def rebuild(project, reread=False):
    with project.daemon() as daemon:
        daemon.rebuild(daemon.jobs["risk"], reread)
    assert daemon.errors == {}


def rewrite_reference(project, change):
    path = project.folder / "reference.parquet"
    change(pd.read_parquet(path)).to_parquet(path)
