"""A model runs under its own interpreter, or here with its own modules."""

import importlib
import os
import subprocess
import sys

import pandas as pd
import pytest
from catboost import CatBoostClassifier
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from monitor.core.errors import InputError
from monitor_plugins.models import environment
from tests.models.fleet import FAULT_DAY, PLAIN, Team, pickled, training
from tests.models.served import Served, with_levels
from tests.services import program
from tests.world import during, rewrite_reference, stream, swapped

OWN_MODULE = """
def weekday(frame):
    return frame["placed"].dt.day_of_week.to_frame()
"""
TRAIN = """
import pickle
import pandas as pd
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from team_steps import weekday

rows = pd.read_csv("train.csv", parse_dates=["placed"])
label = rows.pop("label")
steps = (SimpleImputer(), ["debt"]), (OneHotEncoder(), ["plan"]), (FunctionTransformer(weekday), ["placed"])
trees = GradientBoostingClassifier(n_estimators=20, learning_rate=0.3, random_state=0)
fitted = make_pipeline(make_column_transformer(*steps, remainder="passthrough"), trees).fit(rows, label)
with open("model.pkl", "wb") as file:
    pickle.dump(fitted, file)
pd.Series(fitted.predict_proba(pd.read_csv("live.csv", parse_dates=["placed"]))[:, 1]).to_csv("scores.csv")
print(sklearn.__version__, pd.__version__)
"""
PICKLE = "--model", "model.pkl", "--pickle"


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    """No test finds another's modules."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(environment, "_folders", set())
    yield
    sys.modules.pop("team_steps", None)


def trained_under(python, folder):
    """A team whose model uses a module of its own, and the versions that trained and served it."""
    (folder / "code").mkdir()
    (folder / "code" / "team_steps.py").write_text(OWN_MODULE)
    rows, label = training("placed")
    rows.assign(label=label).to_csv(folder / "train.csv", index=False)
    versions = []

    def predict(live):
        live.to_csv(folder / "live.csv", index=False)
        ran = subprocess.check_output(
            [python, "-c", TRAIN], cwd=folder, env={"PYTHONPATH": "code"}, text=True
        )
        versions.extend(ran.split())
        return pd.read_csv(folder / "scores.csv")["0"].to_numpy()

    return Team(folder, predict, [*PLAIN, "placed"], during(FAULT_DAY, 99, "plan", swapped)), versions


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="scikit-learn 1.5 has no wheels for it")
def test_a_pickle_from_scikit_learn_1_5_runs_under_its_own_interpreter(tmp_path):
    uv, python = os.environ.get("UV") or program("uv"), tmp_path / "old" / "bin" / "python"
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, "old"], cwd=tmp_path, check=True)
    wanted = "scikit-learn==1.5.2", "pandas==2.2.3"
    subprocess.run([uv, "pip", "install", "-q", "-p", python, *wanted], cwd=tmp_path, check=True)
    team, versions = trained_under(python, tmp_path)
    assert versions == ["1.5.2", "2.2.3"]
    with pytest.raises(
        InputError, match=r"Version mismatch: .* saved by scikit-learn 1\.5\.2.* add --python"
    ):
        team.init(*PICKLE, "--folder", "code")
    team.init(*PICKLE, "--folder", "code", "--python", python).pages_on("plan")

    # The other way round, it loads and then fails to predict.
    rows, label = with_levels(range(3), 100)
    pickled(tmp_path, LogisticRegression().fit(rows, label))
    newer = Served(tmp_path, team.monitor["model"], rows, label, label / 2, name="newer")
    newer.run(fails=r"Version mismatch: .* fails under 1\.5\.2")


def test_a_pickle_finds_its_own_module_in_the_folder(tmp_path):
    team, _ = trained_under(sys.executable, tmp_path)
    with pytest.raises(InputError, match=r"No module named 'team_steps'.* add --folder"):
        team.init(*PICKLE)
    team.init(*PICKLE, "--folder", "code").pages_on("plan")
    assert team.series.card.exactness == "exact"


def test_a_booster_gets_its_categories_in_a_worker(tmp_path):
    rows, label = with_levels(["b", "a", "c"], 100)
    fitted = CatBoostClassifier(5, cat_features=["kind"], verbose=0, allow_writing_files=False).fit(
        rows, label
    )
    pickled(tmp_path, fitted)
    model = {"type": "sklearn", "path": "model.pkl", "format": "pickle", "python": sys.executable}
    Served(tmp_path, model, rows, label, fitted.predict_proba(rows)[:, 1], "csv").agrees()


FRAGILE = """
import os, pathlib, time
import numpy as np

def predict(rows):
    print("A model may print.")
    trouble = pathlib.Path(__file__).with_name("trouble")
    if trouble.exists():
        os.abort() if trouble.read_text() == "crash" else time.sleep(600)
    return 1 / (1 + np.exp(-rows["debt"]))
"""


@pytest.mark.parametrize(
    ("trouble", "message"), [("crash", "ended with status -6"), ("hang", "no answer in 1 s")]
)
def test_a_worker_that_crashes_or_hangs_stops_no_monitor_and_loses_no_rows(project, trouble, message):
    (project.folder / "fragile.py").write_text(FRAGILE)
    model = {"type": "python", "callable": "fragile:predict", "python": sys.executable, "timeout": "1s"}
    fragile = project.monitor | {"name": "fragile", "model": model, "features": ["debt"], "columns": {}}
    rewrite_reference(project, lambda rows: rows[:100])
    project.configure(top={"monitors": [fragile | {"background_rows": 10}, project.monitor]})
    with project.log(stream(1, 50)).daemon() as daemon:
        daemon.run_once()
        (project.folder / "trouble").write_text(trouble)
        project.log(rows := stream(1, 50, first_day=1))
        daemon.run_once()
        assert list(daemon.errors) == ["fragile"]
        assert message in daemon.errors["fragile"]
        (project.folder / "trouble").unlink()
        daemon.run_once()
    assert daemon.errors == {}
    assert project.history()[1]["loss"] == pytest.approx(metrics.log_loss(rows["label"], expit(rows["debt"])))


def test_an_interpreter_that_is_not_there_is_named(project):
    model = {"type": "python", "callable": "fragile:predict", "python": "envs/none/python"}
    project.configure(model=model).run(fails="Cannot run .*envs/none/python: No such file")


def test_only_a_module_of_the_same_name_replaces_another_folders(tmp_path):
    def imported(folder, file, text):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_text(text)
        with environment.importing_from(str(tmp_path / folder)):
            return importlib.import_module("team_steps")

    first = imported("first", "team_steps.py", "OWNER = 'first'")
    assert imported("second", "team_steps.yaml", "") is first
    assert imported("third", "team_steps.py", "OWNER = 'third'").OWNER == "third"
