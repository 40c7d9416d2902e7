"""Rows in, history out: on SQLite and on PostgreSQL."""

import json

import numpy as np
import pandas as pd
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sqlalchemy import text

from monitor import InputError, LossExplainer
from monitor.pipeline.ingest import upsert
from monitor.pipeline.polling import poll
from monitor.store import windows
from monitor.store.tables import metadata
from tests.services import command
from tests.world import FEATURES, Project, during, model, same_history, scored, stream, swapped


def count(project, table):
    return project.query(lambda c, _: c.scalar(text(f"SELECT count(*) FROM {table}")))


def rebuild(project, reread=False):
    with project.daemon() as daemon:
        daemon.rebuild(daemon.jobs["risk"], reread)
    assert daemon.errors == {}


def test_the_migration_gives_the_schema_that_the_code_uses(stored):
    stored.run()
    assert stored.query(lambda c, _: compare_metadata(MigrationContext.configure(c), metadata)) == []


def test_a_database_from_a_newer_release_is_refused(stored):
    stored.run().query(lambda c, _: c.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(InputError, match="newer release"):
        stored.run()


def test_history_agrees_with_scikit_learn_and_adds_up(stored):
    rows = stream(3)
    history = stored.log(rows).run().history()
    for entry, (_, day) in zip(history, rows.groupby("day"), strict=True):
        assert entry["start"] == day["timestamp"].min().isoformat()
        assert (entry["rows"], entry["labelled"]) == (300, 300)
        assert entry["loss"] == pytest.approx(metrics.log_loss(day["label"], day["score"]), 1e-5)
        assert entry["metrics"]["auc"] == pytest.approx(metrics.roc_auc_score(day["label"], day["score"]))
        assert sum(entry["contributions"].values()) == pytest.approx(entry["loss"] - entry["base_loss"])
    plain = "SELECT sum(value) FROM contributions WHERE feature = 'debt'"
    total = stored.query(lambda connection, _: connection.scalar(text(plain)))
    assert total == pytest.approx(sum(entry["contributions"]["debt"] for entry in history))


def test_contributions_are_the_explainers(project):
    rows, reference = stream(1), pd.read_parquet(project.folder / "reference.parquet")
    [entry] = project.configure(background_rows=len(reference)).log(rows).run().history()
    expected = LossExplainer(model(), reference[FEATURES]).explain(rows, rows["label"]).values.mean(0)
    np.testing.assert_allclose(list(entry["contributions"].values()), expected, atol=1e-6)


@settings(max_examples=5, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(seed=st.integers(0, 10_000), cap=st.sampled_from([None, 40]))
def test_any_batching_and_order_gives_the_same_history(tmp_path_factory, new_database, seed, cap):
    rng, rows = np.random.default_rng(seed), stream(3, 90)
    options = {"explain_rows": cap, "checks": [], "columns": {"prediction": "score", "label_time": "at"}}
    tidy, messy = (Project(tmp_path_factory.mktemp("p"), database=new_database(), **options) for _ in "ab")

    def label(project, part):
        path = project.folder / "labels.csv"
        part[["id", "label", "at"]].to_csv(path, mode="a", header=not path.exists(), index=False)

    rows["at"] = "2024-05-02"
    label(tidy.log(rows.drop(columns="at"), labels=False), rows)
    # Wrong labels that are corrected, and earlier versions of rows, some in another window.
    wrong = rows.sample(40, random_state=seed).assign(label=lambda r: 1 - r["label"], at="2024-05-01")
    drafts = rows[90:].sample(30, random_state=seed).assign(debt=9.0)
    drafts["timestamp"] -= pd.Timedelta(hours=11)
    predictions = pd.concat([rows, drafts, rows[::7]]).drop(columns="at").sample(frac=1, random_state=seed)
    labels = pd.concat([rows, wrong, rows[::5]]).sample(frac=1, random_state=seed + 1)
    parts = [("rows", predictions[n::6]) for n in range(6)] + [("labels", labels[n::6]) for n in range(6)]
    with messy.daemon() as daemon:
        for at in rng.permutation(len(parts)):
            kind, part = parts[at]
            messy.log(part, labels=False) if kind == "rows" else label(messy, part)
            daemon.run_once()
    assert daemon.errors == {}
    assert same_history(messy.history(), tidy.run().history())
    assert (messy.status().rows, messy.status().early_labels) == (len(rows), 0)


def test_many_small_polls_are_merged_and_give_the_same_history(tmp_path, stored):
    rows = stream(1, 240)
    with stored.daemon() as daemon:
        for start in range(0, 240, 10):
            stored.log(rows[start : start + 10])
            daemon.run_once()
    assert count(stored, "chunks") <= 18
    assert same_history(stored.history(), Project(tmp_path / "once").log(rows).run().history())


def test_late_labels_show_as_coverage_and_end_as_an_on_time_run(tmp_path, stored):
    rows = stream(2)
    early = rows["id"] % 5 < 3
    stored.log(rows, labels=False).run()
    assert [(e["loss"], e["contributions"]) for e in stored.history()] == [(None, {})] * 2
    first = stored.label(rows[early]).run().history()[0]
    labelled = rows[early & (rows["day"] == 0)]
    assert (first["rows"], first["labelled"]) == (300, 180)
    assert first["loss"] == pytest.approx(metrics.log_loss(labelled["label"], labelled["score"]), 1e-5)
    on_time = Project(tmp_path / "on-time").log(rows).run().history()
    assert same_history(stored.label(rows[~early]).run().history(), on_time)


def test_the_last_label_wins_and_a_repeated_id_is_counted_once(stored):
    rows = stream(1)
    stored.log(rows).run().log(rows[:50], labels=False).label(rows.assign(label=1 - rows["label"]))
    [entry] = stored.run().history()
    assert (entry["rows"], stored.status().duplicates) == (300, 50)
    assert entry["loss"] == pytest.approx(metrics.log_loss(1 - rows["label"], rows["score"]), 1e-5)


def test_a_replaced_file_is_no_duplicate_and_stores_only_what_changed(stored):
    rows = stream(3)
    stored.log(rows[:600]).run()
    rows.drop(columns=["day", "label"]).to_parquet(stored.folder / "scores" / "0001.parquet")
    rows[["id", "label"]][::-1].to_csv(stored.folder / "labels.csv", index=False)
    assert [entry["labelled"] for entry in stored.run().history()] == [300] * 3
    assert (stored.status().duplicates, count(stored, "chunks")) == (0, 6)


@pytest.mark.parametrize("spell", [str, "{:.1f}".format, " {} ".format])
def test_ids_join_across_types(stored, spell):
    rows = stream(1)
    stored.log(rows, labels=False).label(rows.assign(id=rows["id"].map(spell)))
    assert stored.run().history()[0]["labelled"] == 300


def test_odd_ids_and_names_survive(stored):
    rows = stream(1)
    rows["id"] = [f"{text}{n}" for n, text in enumerate(['a"b', "c\\", "d,\ne", "é'%s", "😀"] * 60)]
    assert stored.log(rows).run().history()[0]["labelled"] == 300


def test_unusable_rows_are_set_aside_with_a_reason_and_the_rest_carry_on(stored):
    rows = stream(1).astype({"id": object, "timestamp": str, "label": object})
    rows.loc[0, "id"], rows.loc[1, "id"] = None, "x" * 600
    rows.loc[2, "timestamp"], rows.loc[3, "label"] = "soon", "maybe"
    rows["id"] = rows["id"].map(str, na_action="ignore")
    [entry] = stored.log(rows).run().run().history()
    assert (entry["rows"], entry["labelled"]) == (297, 296)
    assert stored.status().rejected == {"missing_id": 2, "bad_id": 2, "bad_time": 1, "bad_label": 1}
    [kept] = [row for row in stored.rejected() if row["reason"] == "bad_time"]
    assert json.loads(kept["row"])["timestamp"] == "soon"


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


def test_rebuild_applies_a_new_window_and_a_new_loss(tmp_path, stored):
    rows, changes = stream(4), {"window": "2d", "loss": "brier"}
    stored.log(rows).run().configure(**changes).run(fails="monitor rebuild risk")
    rebuild(stored)
    fresh = Project(tmp_path / "fresh", **changes).log(rows).run().history()
    assert same_history(stored.history(), fresh)
    rebuild(stored, reread=True)
    assert same_history(stored.history(), fresh)
    assert stored.status().duplicates == 0


@pytest.mark.parametrize("keep", ["2d", 900])
def test_keep_rows_drops_rows_but_no_history(stored, keep):
    rows = stream(6)
    history = stored.log(rows).run().history()
    assert count(stored, "row_ids") == 1800
    stored.configure(keep_rows=keep).run()
    assert count(stored, "row_ids") == 900
    stored.log(rows[:5].assign(id=range(5)), labels=False).run()
    rebuild(stored)
    assert same_history(stored.history(), history)
    assert stored.status().rejected == {"too_old": 5}


def test_without_a_reference_the_first_windows_serve_whatever_the_polling(tmp_path, stored):
    rows = stream(10, 120)
    stored.configure(reference=None)
    for _, day in rows.groupby("day"):
        assert stored.log(day).run().history()[-1]["contributions"]
    at_once = Project(tmp_path / "at-once", reference=None).log(rows).run().history()
    assert same_history(stored.history(), at_once)
    assert count(stored, "series") == 1


def test_a_restart_without_the_reference_uses_the_stored_copy(stored):
    stored.log(stream(1)).run()
    (stored.folder / "reference.parquet").unlink()
    assert len({entry["series"] for entry in stored.log(stream(1, first_day=1)).run().history()}) == 1


def test_one_process_has_a_monitor_at_a_time(stored):
    with stored.daemon() as first, stored.daemon() as second:
        with first.db.exclusive("a") as held, second.db.exclusive("a") as refused:
            assert (held is not None, refused) == (True, None)
            with second.db.exclusive("b") as other:
                assert other is not None
        with second.db.exclusive("a") as released:
            assert released is not None


def test_a_backlog_gives_up_its_turn_after_any_batch_and_ends_the_same(tmp_path, stored):
    rows = stream(9)
    for _, day in rows.groupby("day"):
        stored.log(day)
    with stored.daemon() as daemon:
        turns = [
            poll(daemon.jobs["risk"], daemon.db, daemon.executor, {}, lambda *_: False) for _ in range(20)
        ]
    assert [turn.caught_up for turn in (turns[8], turns[-1])] == [False, True]
    assert same_history(stored.history(), Project(tmp_path / "once").log(rows).run().history())


def test_monitors_with_one_model_and_reference_share_its_tables(project):
    others = [project.monitor | {"name": "twin"}, project.monitor | {"name": "other", "loss": "brier"}]
    with project.configure(top={"monitors": [project.monitor, *others]}).log(stream(1)).daemon() as daemon:
        daemon.run_once()
    first, twin, other = (job.models.loaded[""].setup for job in daemon.jobs.values())
    assert (first is twin, first is other) == (True, False)


def test_labels_whose_column_is_named_later_are_taken_from_the_stored_rows(tmp_path, stored):
    rows = stream(3)
    stored.configure(labels=None).log(rows.rename(columns={"label": "Defaulted"})).run()
    assert [entry["labelled"] for entry in stored.history()] == [0, 0, 0]
    stored.configure(columns={"prediction": "score", "label": "defaulted"}).run()
    assert same_history(stored.run().history(), Project(tmp_path / "named").log(rows).run().history())


@pytest.mark.parametrize(("before", "after"), [(None, "id"), ("id", None), ("id", "request")])
def test_other_ids_are_refused_because_rows_would_be_stored_twice(project, before, after):
    rows = stream(2).assign(request=lambda frame: "r" + frame["id"].astype(str))
    project.configure(labels=None, columns={"id": before}).log(rows).run()
    project.configure(columns={"id": after}).run(fails="columns.id changed")
    with project.daemon() as daemon:
        daemon.rebuild(daemon.jobs["risk"], reread=True)
    assert project.configure(columns={"id": before}).run().status().rows == len(rows)


def test_an_id_column_that_was_only_renamed_is_followed(project):
    project.configure(labels=None).log(stream(1)).run()
    project.log(stream(1, first_day=1).rename(columns={"id": "request"}))
    assert project.configure(columns={"id": "request"}).run().status().rows == 600


def test_a_window_too_large_for_memory_is_refused_until_it_is_shortened(project, monkeypatch):
    monkeypatch.setattr(upsert, "MAX_WINDOW_CELLS", 2000)
    project.log(stream(1)[:100]).log(stream(1)[100:], labels=False).run(fails="Set a shorter `window`")
    assert project.status().rows == 100
    rebuild(project.configure(window="6h"))
    assert [entry["rows"] for entry in project.history()] == [75] * 4


def test_an_unusable_label_does_not_replace_a_usable_one(project):
    rows = stream(1)
    assert project.log(rows).run().label(rows.assign(label="?!")).run().history()[0]["labelled"] == 300


def test_a_reference_of_digits_goes_with_labels_in_words(tmp_path, project):
    rows = stream(2)
    project.configure(positive_label="Yes").log(rows.assign(label=rows["label"].map({0: "No", 1: "Yes"})))
    assert same_history(project.run().history(), Project(tmp_path / "digits").log(rows).run().history())


def test_json_lines_that_all_lack_a_key_stay_unread(project):
    def write(name, rows):
        rows.to_json(project.folder / "scores" / name, orient="records", lines=True, date_format="iso")

    write("a.jsonl", stream(1))
    project.run()
    write("b.jsonl", stream(1, first_day=1).rename(columns={"timestamp": "event_ts"}))
    assert project.run(fails='b.jsonl has no column "timestamp"').status().rejected == {}
    assert project.configure(columns={"time": "event_ts"}).run().status().rows == 600


def test_an_incident_names_its_version(project):
    rows = stream(
        16, 600, fault=lambda frame: during(10, 99, "plan", swapped)(frame).where(frame["id"] % 2 == 0, frame)
    )
    rows["release"] = rows["id"].mod(2).map({0: "1.10", 1: "1.9"})
    [page] = project.configure(columns={"version": "release"}).log(rows).run().incidents("critical")
    assert page["version"] == "1.10"
    assert 'Version 1.10: "plan" has added' in command("incidents", cwd=project.folder).stdout


@pytest.mark.parametrize("as_text", [False, True])
def test_one_column_may_hold_every_classes_score(tmp_path, as_text):
    rows = stream(1, task="multiclass")
    scores = pd.Series(rows[["p0", "p1", "p2"]].to_numpy(float).tolist())
    rows["scores"] = scores.map(str) if as_text else scores
    listed = Project(tmp_path / "lists", "multiclass", columns={"prediction": "scores"}).log(rows).run()
    assert same_history(listed.history(), Project(tmp_path / "apart", "multiclass").log(rows).run().history())
    [span] = listed.query(lambda connection, _: windows.spans(connection))
    [window] = listed.query(lambda connection, _: windows.load(connection, span.id, stats=True))
    assert (window.stats.predictions.compared, window.stats.predictions.mismatched) == (300, 0)
