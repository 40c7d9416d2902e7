"""Inputs that break monitoring in practice."""

import json
from datetime import UTC, datetime

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tests.world import (
    DAY,
    FEATURES,
    START,
    Project,
    day_of,
    during,
    model,
    model_inputs,
    same_history,
    scored,
    stream,
)


def summaries(project, check):
    return " ".join(incident["summary"] for incident in project.incidents(check=check))


def rewrite_reference(project, change):
    path = project.folder / "reference.parquet"
    change(pd.read_parquet(path)).to_parquet(path)


def test_a_window_with_one_class_has_a_loss_and_says_why_it_has_no_auc(project):
    [entry] = project.log(stream(1).assign(label=0)).run().history()
    assert entry["loss"] > 0
    assert entry["metrics"]["auc"] is None
    assert "All labels are the same" in entry["notes"][0]
    json.dumps(entry, allow_nan=False)


def test_a_constant_column_drifts_only_when_it_gains_a_value(project):
    rewrite_reference(project, lambda rows: rows.assign(noise=1.0))
    project.log(stream(8, fault=lambda rows: rows.assign(noise=1.0))).run()
    assert project.incidents() == []
    project.log(stream(3, first_day=8, fault=lambda rows: rows.assign(noise=1.0 + rows.index % 2))).run()
    assert '"noise"' in summaries(project, "drift")


@pytest.mark.parametrize(("fraction", "words"), [(1.0, "100%"), (0.4, "40%")])
def test_nulls_are_flagged_by_name_and_their_rows_still_count(project, fraction, words):
    fault = during(8, 9, "age", lambda column: column.mask(column.index % 10 < 10 * fraction))
    last = project.log(stream(9, fault=fault)).run().history()[-1]
    assert f'"age" is missing in {words} of rows since 2024-03-12' in summaries(project, "data_quality")
    assert (last["labelled"], len(last["contributions"])) == (300, 5)


def test_infinite_cells_are_counted_apart_from_nulls(project):
    rows = stream(2)
    rows.loc[[301, 302, 303], "noise"] = [np.inf, -np.inf, np.inf]
    history = project.log(rows).run().history()
    assert summaries(project, "data_quality").startswith('"noise" is infinite in 1% of rows')
    assert "missing" not in summaries(project, "data_quality")
    json.dumps(history, allow_nan=False)


def test_a_column_that_turns_to_text_later_is_reported_and_blinds_nothing(project):
    project.log(stream(2)).run()
    later = stream(1, first_day=2)
    last = project.log(later.assign(age=later["age"].astype(str) + " years")).run().history()[-1]
    assert '"age" holds text instead of numbers in 100%' in summaries(project, "data_quality")
    assert last["labelled"] == 300


def test_nullable_types_shuffled_columns_and_an_extra_one_change_nothing(tmp_path, project):
    rows = stream(3, fault=during(1, 2, "age", lambda column: column.mask(column > 75)))
    odd = rows.convert_dtypes().astype({"plan": "category", "label": "boolean"})
    project.log(rows[:300]).log(odd[300:600][odd.columns[::-1]].assign(extra="x"))
    project.log(odd[600:].rename(columns={"debt": "Debt", "id": "ID"}), labels=False).label(odd[600:])
    assert same_history(project.run().history(), Project(tmp_path / "plain").log(rows).run().history())


@pytest.mark.parametrize("words", [("no", "yes"), ("<=50K", ">50K")])
def test_labels_as_words_need_the_positive_one_named(tmp_path, project, words):
    def spelt(rows):
        return rows.assign(label=np.array(words)[rows["label"]])

    rows = stream(2)
    rewrite_reference(project, spelt)
    project.log(spelt(rows)).run(fails=f'hold "{words[0]}", "{words[1]}".*Set positive_label')
    history = project.configure(positive_label=words[1]).run().history()
    assert same_history(history, Project(tmp_path / "plain").log(rows).run().history())


def test_an_unseen_category_is_reported_and_scored_as_missing(project):
    rows = stream(3, fault=during(2, 3, "plan", lambda column: column.replace({"plus": "gold"})))
    last = project.log(rows).run().history()[-1]
    assert 'categories that the model never saw ("gold") in 2' in summaries(project, "data_quality")
    assert last["loss"] == pytest.approx(metrics.log_loss(rows["label"][600:], rows["score"][600:]), 1e-5)
    assert project.incidents(check="model_mismatch") == []


def test_five_thousand_postcodes_stay_categorical_and_quiet(project):
    codes = pd.CategoricalDtype([f"{n:05}" for n in range(5000)])

    def with_codes(rows, seed):
        return rows.assign(
            postcode=pd.Categorical.from_codes(
                np.random.default_rng(seed).integers(5000, size=len(rows)), dtype=codes
            )
        )

    train = with_codes(stream(40, seed=5), 0)
    inputs = model_inputs(train).assign(postcode=train["postcode"])
    fitted = lightgbm.LGBMClassifier(n_estimators=15, verbose=-1).fit(inputs, train["label"])
    fitted.booster_.save_model(project.folder / "model.txt")
    rewrite_reference(project, lambda rows: with_codes(rows, 1))
    live = with_codes(stream(12), 2)
    live["score"] = fitted.predict_proba(model_inputs(live).assign(postcode=live["postcode"]))[:, 1]
    project.configure(model={"type": "lightgbm", "path": "model.txt"}).label(live)
    live.drop(columns="label").to_csv(project.folder / "scores" / "all.csv", index=False)
    assert list(project.run().history()[0]["contributions"]) == [*FEATURES, "postcode"]
    assert project.incidents() == []


def test_a_join_that_matches_nothing_is_reported(project):
    rows = stream(2)
    project.log(rows, labels=False).label(rows.assign(id="row-" + rows["id"].astype(str))).run()
    assert "600 labels match no id" in summaries(project, "freshness")


def test_days_follow_the_zone_and_an_unfinished_day_is_not_judged(project):
    now = pd.Timestamp(datetime.now(UTC)).floor("s")
    rows = stream(9, fault=during(8, 9, "age", lambda column: column * np.nan))
    midnight = now.tz_convert("Australia/Brisbane").normalize()
    rows["timestamp"] = (rows["timestamp"] - START - 8 * DAY + midnight).dt.tz_localize(None)
    history = project.configure(timezone="Australia/Brisbane").log(rows).run().history()
    assert [entry["rows"] for entry in history] == [300] * 9
    assert history[-1]["start"] == midnight.isoformat()
    assert project.incidents() == []


def test_days_on_which_the_clocks_change_are_whole_days(project):
    rows = stream(1, 71).assign(
        timestamp=pd.date_range("2024-03-30", periods=71, freq="h", tz="Europe/Berlin")
    )
    history = project.configure(timezone="Europe/Berlin").log(rows).run().history()
    assert [entry["rows"] for entry in history] == [24, 23, 24]
    assert history[1]["end"] == "2024-04-01T00:00:00+02:00"


def test_no_rows_are_no_data_and_a_header_alone_is_no_error(project):
    rows = stream(4)
    rows[:0].to_csv(project.folder / "scores" / "empty.csv", index=False)
    history = project.log(rows[rows["day"] != 1]).run().history()
    assert [(entry["rows"], entry["loss"] is None) for entry in history] == [
        (300, False),
        (0, True),
        (300, False),
        (300, False),
    ]


@pytest.mark.parametrize(("shift", "drifts"), [(0.02, False), (0.5, True)])
def test_huge_windows_alert_on_size_not_significance(project, shift, drifts):
    rows = stream(2, 200_000, fault=during(0, 2, "noise", lambda column: column + shift))
    project.log(rows.assign(id=rows.index), labels=False).run()
    assert [(i["check"], i["severity"]) for i in project.incidents()] == [("drift", "info")] * drifts


def test_a_window_of_eight_rows_is_marked_and_not_judged(project):
    rows = stream(5, 8, fault=during(0, 5, "debt", lambda column: column + 9))
    assert "Too small" in project.log(rows).run().history()[0]["notes"][0]
    assert project.incidents() == []


def test_a_short_history_is_warming_up(project):
    history = project.log(stream(7)).run().history()
    assert ["Warming up." in entry["notes"] for entry in history] == [True] * 5 + [False] * 2


def test_a_model_that_did_not_serve_the_rows_is_reported(project):
    project.log(scored(stream(3), depth=1)).run()
    [incident] = project.incidents("warning")
    assert (incident["check"], day_of(incident["onset"])) == ("model_mismatch", 0)


def test_rounded_scores_are_no_mismatch(project):
    assert project.log(stream(3).round({"score": 2})).run().incidents() == []


def test_weights_count_as_repeated_rows(project):
    rows = stream(1).assign(w=lambda frame: frame.index % 3)
    [entry] = project.configure(columns={"prediction": "score", "weight": "w"}).log(rows).run().history()
    for found, measure in (
        (entry["loss"], metrics.log_loss),
        (entry["metrics"]["auc"], metrics.roc_auc_score),
    ):
        assert found == pytest.approx(measure(rows["label"], rows["score"], sample_weight=rows["w"]), 1e-5)


def test_features_may_come_as_one_json_column(tmp_path, project):
    rows = stream(2)
    packed = rows.drop(columns=FEATURES).assign(
        inputs=[json.dumps(r) for r in rows[FEATURES].to_dict("records")]
    )
    project.configure(columns={"prediction": "score", "features": "inputs"})
    rewrite_reference(
        project, lambda frame: frame.drop(columns=FEATURES).assign(inputs=frame[FEATURES].to_dict("records"))
    )
    assert same_history(
        project.log(packed).run().history(), Project(tmp_path / "plain").log(rows).run().history()
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.rename(columns={"debt": "debts"}), '0001.parquet has no column "debt".*"debts"'),
        (lambda rows: rows.assign(age="old"), 'column "age" holds "old", but the model needs numbers'),
        (lambda rows: rows.assign(plan=7), 'column "plan" holds "7", but the model needs categories'),
        (lambda rows: rows.assign(timestamp="noon"), 'column "timestamp" holds "noon", not times'),
        (lambda rows: rows.assign(timestamp="01/12/2017"), "day-first or month-first. Set time_format"),
    ],
)
def test_a_wrong_layout_is_refused_by_name_and_nothing_is_lost(project, spoil, message):
    rows = stream(1)
    project.log(spoil(rows)).run(fails=message)
    assert project.history() == []
    rows.drop(columns="label").to_parquet(project.folder / "scores" / "0001.parquet")
    assert project.run().history()[0]["labelled"] == 300


def test_a_file_that_is_no_model_is_refused_before_any_row_is_read(project):
    (project.folder / "model.json").write_text("id,score\n1,0.5\n")
    project.log(stream(1)).run(fails="model.json is not a model")
    assert project.status().rows == 0


def test_one_bad_file_or_monitor_stops_no_other(project):
    (project.folder / "scores" / "0000.parquet").write_text("not parquet")
    broken = project.monitor | {"name": "broken", "model": {"type": "xgboost", "path": "absent.json"}}
    project.configure(top={"monitors": [project.monitor, broken]}).log(stream(2))
    assert len(project.run(fails="0000.parquet is not a Parquet file.*absent.json").history()) == 2


def test_a_cap_on_explained_rows_leaves_loss_and_metrics_whole(tmp_path, project):
    rows = stream(12, 1000)
    capped = project.configure(explain_rows=200).log(rows).run().history()
    whole = Project(tmp_path / "all").log(rows).run().history()
    assert [(e["loss"], e["metrics"]) for e in capped] == [(e["loss"], e["metrics"]) for e in whole]
    errors = pd.DataFrame([e["contributions"] for e in capped]) - pd.DataFrame(
        [e["contributions"] for e in whole]
    )
    assert errors.abs().max().max() > 1e-4
    assert (errors.mean().abs() <= 3.5 * errors.sem()).all()
    assert errors.sum(axis=1).abs().max() < 1e-9


def test_with_no_model_a_surrogate_explains_the_logged_loss(tmp_path, project):
    rows = stream(2, 1000)
    entry = project.configure(model=None, features=FEATURES).log(rows).run().history()[0]
    exact = Project(tmp_path / "exact").log(rows).run().history()[0]
    assert entry["loss"] == pytest.approx(exact["loss"], 1e-5)
    assert sum(entry["contributions"].values()) == pytest.approx(entry["loss"] - entry["base_loss"])
    assert entry["contributions"] == pytest.approx(exact["contributions"] | {"(unexplained)": 0}, abs=0.015)
    assert model().n_features_in_ == len(entry["contributions"]) - 1


def test_a_season_is_not_stuck_just_because_the_reference_has_no_times(project):
    rewrite_reference(project, lambda rows: rows.drop(columns="timestamp"))
    assert project.log(stream(9, fault=during(0, 9, "noise", lambda c: c * 0))).run().incidents() == []


def test_a_surrogate_follows_the_logged_score_when_zero_is_the_positive_label(project):
    rewrite_reference(project, lambda rows: rows.assign(label=1 - rows["label"]))
    rows = stream(1, 1000).assign(label=lambda frame: 1 - frame["label"])
    [entry] = project.configure(model=None, features=FEATURES, positive_label=0).log(rows).run().history()
    assert abs(entry["contributions"]["(unexplained)"]) < 0.015


def test_with_no_id_a_file_that_is_overwritten_daily_loses_no_day(project):
    project.configure(labels=None, columns={"id": None})
    for day in range(2):
        stream(1, first_day=day).drop(columns="id").to_parquet(project.folder / "scores" / "today.parquet")
        project.run()
    assert [entry["labelled"] for entry in project.history()] == [300, 300]
