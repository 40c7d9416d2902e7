"""Orders with a text, a time and an embedding, and the way from `monitor init` to a page."""

import pickle
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML
from scipy.special import expit
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from typer.testing import CliRunner

from monitor.cli import app
from tests.models.served import WRITERS
from tests.world import START, Project, pages

PER_DAY, REFERENCE_DAYS, DAYS, FAULT_DAY = 200, 8, 12, 7
GOOD = ["great", "fast", "lovely", "perfect", "thanks", "happy"]
BAD = ["broken", "late", "refund", "awful", "missing", "angry"]
FILLER = [f"word{number}" for number in range(300)]
PLAIN, WIDTH = ["amount", "debt", "plan"], 384
CENTRE = np.sin(np.arange(WIDTH) ** 2) / 2


def orders(days, first_day=0, effects=("review",)):
    """`amount`, `debt` and `plan` always bear on the label, and so do the columns in `effects`."""
    rng, count = np.random.default_rng([first_day + 100, days]), days * PER_DAY
    day = first_day + np.arange(count) // PER_DAY
    time = START + pd.to_timedelta(day + np.arange(count) % PER_DAY / PER_DAY, unit="D").round("s")
    mood, amount = rng.normal(size=(2, count))
    rows = pd.DataFrame(
        {
            "amount": amount.round(2),
            "debt": (0.7 * amount + 0.7 * rng.normal(size=count)).round(2),
            "plan": rng.choice(["basic", "plus", "pro"], count),
        }
    )
    risk = rows["amount"] - 0.5 * rows["debt"] + rows["plan"].map({"basic": 1.5, "plus": 0, "pro": -1.5})
    if "review" in effects:
        words = np.where(
            rng.random((count, 5)) < expit(2 * mood)[:, None],
            *(rng.choice(w, (count, 5)) for w in (BAD, GOOD)),
        )
        rows["review"] = [" ".join([*own, *rng.choice(FILLER, rng.integers(2, 9))]) for own in words]
    if "embedding" in effects:  # Unlike the text, it has a witness besides the label.
        rows["debt"] = (rows["debt"] + mood).round(2)
        vectors = rng.normal(size=(count, WIDTH)) + np.outer(mood, np.cos(np.arange(WIDTH))) + CENTRE
        rows["embedding"] = list((vectors / np.linalg.norm(vectors, axis=1)[:, None]).astype(np.float32))
    if {"review", "embedding"} & set(effects):
        risk += 2.5 * mood
    if "placed" in effects:
        rows["placed"] = (
            time - pd.to_timedelta(rng.integers(10 * 86_400, size=count), unit="s")
        ).tz_localize(None)
        risk += 4 * (rows["placed"].dt.day_of_week >= 5) - 1
    label = (rng.random(count) < expit(risk)).astype(int)
    return rows.assign(
        label=label, spend=np.exp((risk + rng.normal(size=count)) / 4), day=day, timestamp=time
    )


def calendar(frame):
    times = frame["placed"].dt
    return np.c_[times.day_of_week, times.hour]


def stacked(frame):
    return np.stack(frame["embedding"])


def pipeline(estimator, column):
    steps = {
        "review": (TfidfVectorizer(), "review"),
        "placed": (FunctionTransformer(calendar), ["placed"]),
        "embedding": (FunctionTransformer(stacked), ["embedding"]),
    }
    plan = OneHotEncoder(handle_unknown="ignore"), ["plan"]
    return make_pipeline(make_column_transformer(plan, steps[column], remainder="passthrough"), estimator)


def training(column, label="label"):
    rows = orders(10, -60, [column])
    return rows[[*PLAIN, column]], rows[label]


def monitor(folder, *words):
    """The command's output."""
    with chdir(folder):
        result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


class Team(Project):
    """Logs what `predict` gives for `columns`, with a `fault` from FAULT_DAY on."""

    def __init__(self, folder, predict, columns, fault=None, stored_as="parquet", label="label"):
        self.folder, self.stored_as = folder, stored_as
        rows = orders(REFERENCE_DAYS + DAYS, -REFERENCE_DAYS, columns)
        rows = fault(rows) if fault else rows
        rows = rows.assign(id=range(len(rows)), score=predict(rows[columns]), label=rows[label])
        self.rows, kept = rows[rows["day"] >= 0], ["id", "timestamp", *columns, "score", "label"]
        WRITERS[stored_as](rows[rows["day"] < 0][kept], folder / f"reference.{stored_as}")
        WRITERS[stored_as](self.rows[kept], folder / f"log.{stored_as}")

    def init(self, *words, **settings):
        files = "--data", f"log.{self.stored_as}", "--reference", f"reference.{self.stored_as}"
        monitor(self.folder, "init", *files, *words)
        self.monitor, self.top = YAML(typ="safe").load(self.config)["monitors"][0], {}
        assert self.monitor["columns"]["prediction"] == "score"
        return self.configure(**{"name": "risk", "background_rows": 100} | settings)

    def run(self, with_score=False):
        """Without the score, the loss is that of our copy of the model."""
        self.configure(columns=self.monitor["columns"] | {"prediction": "score" if with_score else None})
        with self.daemon() as daemon:
            daemon.run_once()
        assert daemon.errors == {}
        self.series = daemon.jobs["risk"].models.loaded[""].series
        loss = metrics.log_loss if self.monitor["task"] == "binary" else metrics.mean_squared_error
        theirs = [loss(day["label"], day["score"]) for _, day in self.rows.groupby("day")]
        assert [entry["loss"] for entry in self.history()] == pytest.approx(theirs, 1e-4)
        return self

    def pages_on(self, feature):
        assert pages(self.run()) == [(feature, FAULT_DAY, "open")], self.incidents()
        return self.incidents("critical")[0]


def team_of(folder, fitted, fault=None, stored_as="parquet", **settings):
    """With a pickled scikit-learn model."""
    classifies = hasattr(fitted, "predict_proba")
    predict = (lambda rows: fitted.predict_proba(rows)[:, 1]) if classifies else fitted.predict
    team = Team(
        folder, predict, list(fitted.feature_names_in_), fault, stored_as, "label" if classifies else "spend"
    )
    return team.init(*pickled(folder, fitted), **settings)


def pickled(folder, fitted):
    (folder / "model.pkl").write_bytes(pickle.dumps(fitted))
    return "--model", "model.pkl", "--pickle"


def on_wrong_rows(column):
    def fault(rows):
        order, late = np.arange(len(rows)), np.flatnonzero(rows["day"] >= FAULT_DAY)
        order[late] = np.roll(late, 1)
        return rows.assign(**{column: rows[column].to_numpy()[order]})

    return fault
