"""Models, versions, references and surrogates, and the series that they start."""

import pandas as pd
import pytest
from sklearn import metrics

from tests.world import (
    FEATURES,
    Project,
    during,
    model,
    rebuild,
    rewrite_reference,
    same_history,
    scored,
    stream,
    swapped,
    table_rows,
)


def test_with_no_model_a_surrogate_explains_the_logged_loss(tmp_path, project):
    rows = stream(2, 1000)
    entry = project.configure(model=None, features=FEATURES).log(rows).run().history()[0]
    exact = Project(tmp_path / "exact").log(rows).run().history()[0]
    assert entry["loss"] == pytest.approx(exact["loss"], 1e-5)
    assert sum(entry["contributions"].values()) == pytest.approx(entry["loss"] - entry["base_loss"])
    assert entry["contributions"] == pytest.approx(exact["contributions"] | {"(unexplained)": 0}, abs=0.015)
    assert model().n_features_in_ == len(entry["contributions"]) - 1


def test_a_surrogate_follows_the_logged_score_when_zero_is_the_positive_label(project):
    rewrite_reference(project, lambda rows: rows.assign(label=1 - rows["label"]))
    rows = stream(1, 1000).assign(label=lambda frame: 1 - frame["label"])
    [entry] = project.configure(model=None, features=FEATURES, positive_label=0).log(rows).run().history()
    assert abs(entry["contributions"]["(unexplained)"]) < 0.015


def test_a_replaced_model_starts_a_series_and_old_labels_still_land(stored):
    old, new = stream(10), stream(10, first_day=10, depth=1)
    stored.log(old, labels=False).run()
    model(depth=1).save_model(stored.folder / "model.json")
    history = stored.log(new).label(old).run().history()
    assert [len({entry["series"] for entry in part}) for part in (history[:10], history)] == [1, 2]
    assert history[0]["loss"] == pytest.approx(metrics.log_loss(old["label"][:300], old["score"][:300]), 1e-5)
    assert stored.incidents() == []
    rebuild(stored)
    assert same_history(stored.history(), history)


def test_a_version_column_picks_each_rows_model(stored):
    for depth in (1, 3):
        model(depth=depth).save_model(stored.folder / f"v{depth}.json")
    rows = stream(8)
    rows = pd.concat([scored(rows[::2], depth=1).assign(release="v1"), rows[1::2].assign(release="v3")])
    columns = {"prediction": "score", "version": "release"}
    stored.configure(model={"type": "xgboost", "path": "{version}.json"}, columns=columns)
    history = stored.log(rows).run().history()
    assert [(e["version"], e["rows"]) for e in history[:2]] == [("v1", 150), ("v3", 150)]
    assert stored.incidents() == []
    stored.log(stream(1, first_day=8).assign(release="../v1")).run(fails="cannot be part of")


def test_without_a_reference_the_first_windows_serve_whatever_the_polling(tmp_path, stored):
    rows = stream(10, 120)
    stored.configure(reference=None)
    for _, day in rows.groupby("day"):
        assert stored.log(day).run().history()[-1]["contributions"]
    at_once = Project(tmp_path / "at-once", reference=None).log(rows).run().history()
    assert same_history(stored.history(), at_once)
    assert table_rows(stored, "series") == 1


def test_a_restart_without_the_reference_uses_the_stored_copy(stored):
    stored.log(stream(1)).run()
    (stored.folder / "reference.parquet").unlink()
    assert len({entry["series"] for entry in stored.log(stream(1, first_day=1)).run().history()}) == 1


def test_monitors_with_one_model_and_reference_share_its_tables(project):
    others = [project.monitor | {"name": "twin"}, project.monitor | {"name": "other", "loss": "brier"}]
    with project.configure(top={"monitors": [project.monitor, *others]}).log(stream(1)).daemon() as daemon:
        daemon.run_once()
    first, twin, other = (job.models.loaded[""].setup for job in daemon.jobs.values())
    assert (first is twin, first is other) == (True, False)


def test_an_incident_names_its_version(project):
    rows = stream(
        16, 600, fault=lambda frame: during(10, 99, "plan", swapped)(frame).where(frame["id"] % 2 == 0, frame)
    )
    rows["release"] = rows["id"].mod(2).map({0: "1.10", 1: "1.9"})
    [page] = project.configure(columns={"version": "release"}).log(rows).run().incidents("critical")
    assert page["version"] == "1.10"
    assert page["summary"].startswith('In version 1.10: "plan"')
