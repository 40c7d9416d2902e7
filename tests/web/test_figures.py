"""The figures on pages, in reports and in messages, against pandas and scikit-learn on the raw rows."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from monitor import analyze
from monitor.core.blocks import Table, show
from tests.web.test_api import client_of
from tests.world import Project, during, model, scored, stream, swapped

ZONE = "America/New_York"
REFERENCE = stream(70, 40, seed=7, first_day=-70)


def log():
    """130 days of v1. A worse v2 has a third of the rows on days 100 to 114, and v3 the last three rows."""
    rows = stream(130, 90).assign(version="v1")
    canary = rows["day"].between(100, 114) & (rows.index % 3 == 0)
    rows.loc[canary, ["score", "version"]] = scored(rows, depth=1).assign(version="v2")[["score", "version"]]
    rows.loc[rows.index[-3:], "version"] = "v3"
    rows.loc[(rows["day"] < 20) & (rows.index % 20 == 0), "noise"] = np.nan
    return rows.assign(weight=1 + rows["day"] % 5 + rows.index % 2)


ROWS = log()
DATES = ROWS["timestamp"].dt.tz_convert(ZONE).dt.strftime("%Y-%m-%d")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("figures"), timezone=ZONE, segments=["region"], checks=[])
    for version, depth in (("v1", 3), ("v2", 1), ("v3", 3)):
        model(depth=depth).save_model(project.folder / f"{version}.json")
    REFERENCE.drop(columns="day").to_parquet(project.folder / "reference.parquet")
    columns = {"prediction": "score", "version": "version", "weight": "weight"}
    project.configure(model={"type": "xgboost", "path": "{version}.json"}, columns=columns)
    with project.log(ROWS).run().daemon() as daemon:
        yield client_of(daemon)


def blocks(client, path, kind, title=""):
    answer = client.get(f"/api/v1/{path}").raise_for_status().json()
    found = answer["blocks"] if isinstance(answer, dict) else answer
    assert not any("section failed" in one.get("text", "") for one in found), found
    return [one for one in found if one["type"] == kind and title in one.get("title", "")]


def values(chart, layer=0):
    return pd.DataFrame(chart["spec"]["layer"][layer]["data"]["values"])


def truth(rows):
    label, score, weight = rows["label"], rows["score"], {"sample_weight": rows.get("weight")}
    return {
        "loss": sk.log_loss(label, score, **weight),
        "accuracy": sk.accuracy_score(label, score >= 0.5, **weight),
        "f1": sk.f1_score(label, score >= 0.5, **weight),
        "mcc": sk.matthews_corrcoef(label, score >= 0.5, **weight),
        "auc": sk.roc_auc_score(label, score, **weight),
    }


def same(found, rows):
    wanted = truth(rows)
    assert found["auc"] == pytest.approx(wanted.pop("auc"), abs=5e-4)
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, 1e-5)
    return True


SOUTH, SPRING = ROWS["region"] == "south", DATES.between("2024-03-08", "2024-04-02")
SCOPES = {
    "range=365d": (ROWS, REFERENCE),
    "range=7d": (ROWS[sorted(set(DATES))[-7] <= DATES], REFERENCE),
    "range=all&version=v2": (ROWS[ROWS["version"] == "v2"], REFERENCE),
    "range=all&segment=region%3Dsouth": (ROWS[SOUTH], REFERENCE[REFERENCE["region"] == "south"]),
    "from=2024-03-08&to=2024-04-02&against_from=2024-06-01": (ROWS[SPRING], ROWS[DATES >= "2024-06-01"]),
}


@pytest.mark.parametrize("query", SCOPES)
def test_every_page_has_the_figures_of_all_the_rows_that_it_says_it_covers(client, query):
    rows, before = SCOPES[query]
    [table] = blocks(client, f"monitors/risk/sections/performance?{query}", "table")
    assert same({row[0]: row[1] for row in table["rows"]}, before)
    assert same({row[0]: row[2] for row in table["rows"]}, rows)

    old, new = truth(before), truth(rows)
    [waterfall] = blocks(
        client, f"monitors/risk/sections/loss_attribution?{query}", "chart", "Where the change"
    )
    assert values(waterfall, 1)["right"].tolist() == pytest.approx([old["loss"], new["loss"]], 1e-5)
    for path in (f"/monitors/risk?{query}", f"/api/v1/monitors/risk/report?sections=summary&{query}"):
        html = client.get(path).text
        assert f"{DATES[rows.index].min()} to {DATES[rows.index].max()}" in html
        change = new["loss"] / old["loss"] - 1
        assert f"loss was {show(new['loss'])}, against {show(old['loss'])} ({change:+.0%})" in html
        assert re.findall("<dd>(.*?)</dd>", html)[:3] == [
            f"{new['accuracy']:.1%}",
            f"{old['accuracy']:.1%}",
            f"{len(rows):,}",
        ]


def test_versions_and_segments_stand_side_by_side(client):
    for column in ("version", "region"):
        [table] = blocks(client, "monitors/risk/sections/breakdown?range=365d", "table", f"By {column}")
        for name, count, _, loss, auc, accuracy, _ in table["rows"]:
            rows = ROWS[ROWS[column] == name]
            wanted = [truth(rows)[key] for key in ("loss", "auc", "accuracy")] if count > 3 else [None] * 3
            assert (count, [loss, auc, accuracy]) == (len(rows), pytest.approx(wanted, abs=5e-4))
    [table] = blocks(client, "monitors/risk/sections/fairness?range=365d", "table")
    accuracies = {name: truth(rows)["accuracy"] for name, rows in ROWS.groupby("region")}
    assert {row[0]: row[4] for row in table["rows"]} == pytest.approx(accuracies)


def test_missing_values_are_counted_over_a_long_period(client):
    [table] = blocks(client, "monitors/risk/sections/data_quality?range=365d", "table")
    assert {row[0]: row[2] for row in table["rows"]}["noise"] == f"{ROWS['noise'].isna().mean():.2%}"
    [chart] = blocks(client, "monitors/risk/feature?feature=noise", "chart", "Missing")
    by_day = values(chart).query("name == 'missing'")["value"]
    assert by_day.tolist() == pytest.approx(ROWS["noise"].isna().groupby(DATES).mean().tolist(), 1e-5)


def test_three_rows_of_a_new_version_take_over_nothing_and_are_compared_with_nothing(client):
    assert "are of v1" in blocks(client, "monitors/risk/sections/shap_summary", "text")[-1]["text"]
    assert blocks(client, "monitors/risk/page?version=v3", "text")[0]["text"].startswith("Only 3 labels")


def test_a_rollback_is_marked(client):
    [chart] = blocks(client, "monitors/risk/page", "chart", "Overall loss")
    marks = next(frame for at in range(1, 4) if "event" in (frame := values(chart, at)))
    dates = pd.to_datetime(marks["time"], unit="ms").dt.strftime("%m-%d")
    assert list(zip(dates, marks["event"], strict=True)) == [
        ("06-11", "v2"),
        ("06-27", "back to v1"),
        ("07-11", "v3"),
    ]


@pytest.mark.parametrize("query", ["from=2024-06-12&to=2024-06-25", "range=all&segment=region%3Dsouth"])
def test_the_heat_map_leaves_sound_features_pale(client, query):
    [chart] = blocks(client, f"monitors/risk/page?{query}", "chart", "by feature")
    full_colour = chart["spec"]["layer"][0]["encoding"]["color"]["scale"]["domain"][-1]
    assert values(chart).groupby("feature")["change"].mean().abs().max() < 0.2 * full_colour


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_other_tasks_have_the_metrics_of_the_whole_period(task):
    live = stream(6, task=task)
    live["label"] += live["day"] * (task == "regression")  # A mean of each day's R2 would be far off.
    analysis = analyze(model(task), stream(3, first_day=-3, task=task), live, background_rows=30, checks=[])
    found = {
        row[0]: row[2]
        for row in next(b for b in analysis.show("performance").blocks if isinstance(b, Table)).rows
    }
    if task == "regression":
        assert found["r2"] == pytest.approx(sk.r2_score(live["label"], live["score"]), 1e-5)
        assert found["rmse"] == pytest.approx(sk.root_mean_squared_error(live["label"], live["score"]), 1e-5)
    else:
        proba = live[["p0", "p1", "p2"]].to_numpy()
        assert found["auc"] == pytest.approx(
            sk.roc_auc_score(live["label"], proba, multi_class="ovr"), abs=5e-4
        )
        assert found["f1"] == pytest.approx(sk.f1_score(live["label"], proba.argmax(axis=1), average="macro"))


def test_an_incidents_message_its_page_and_its_waterfall_agree(project, receiver):
    rows = stream(19, fault=during(10, 99, "plan", swapped))
    project.configure(top={"notify": [{"type": "webhook", "url": receiver.url}]}).log(rows).run()
    [message] = receiver.bodies
    before, after = (truth(rows[flags])["loss"] for flags in (rows["day"] < 10, rows["day"] >= 10))
    assert f"({show(after)} as served" in message["text"]
    with project.daemon() as daemon:
        client, path = client_of(daemon), f"incidents/{message['incident']['id']}/page"
        assert ["Loss as served", show(after)] in blocks(client, path, "facts")[0]["facts"]
        [waterfall] = blocks(client, path, "chart", "Where the change")
        assert values(waterfall, 1)["right"].tolist() == pytest.approx([before, after], 1e-5)
        expected = values(blocks(client, "monitors/risk/page", "chart", "Accuracy")[0]).query(
            "name == 'expected'"
        )
        assert expected["value"].isna().tolist() == [False] * 10 + [True] * 9


def test_a_segments_incident_lists_and_exports_only_its_affected_rows(project):
    def blank_in_the_west(rows):
        hit = (rows["day"] >= 12) & (rows["region"] == "west") & (rows.index % 4 > 0)
        return rows.assign(debt=rows["debt"].mask(hit))

    rows = stream(22, 1000, fault=blank_in_the_west)
    project.configure(segments=["region"], checks=["segments"]).log(rows).run()
    [incident] = project.incidents("critical")
    blank = rows.loc[rows["debt"].isna()].set_index("id")
    with project.daemon() as daemon:
        client = client_of(daemon)
        [table] = blocks(client, f"incidents/{incident['id']}/page", "table", "Affected rows")
        exported = pd.read_csv(io.StringIO(client.get(f"/api/v1/incidents/{incident['id']}/rows").text))
    assert (incident["segment"], len(table["rows"])) == ("region=west", 8)
    assert {int(row[0]["text"]) for row in table["rows"]} <= set(blank.index)
    assert exported["id"].tolist() == blank.index.tolist()
    assert exported["loss"].mean() == pytest.approx(truth(blank)["loss"], 1e-5)


def test_with_late_labels_the_verdict_is_of_the_last_week_that_has_them(project):
    rows = stream(30)
    project.configure(checks=[]).log(rows, labels=False).label(rows[rows["day"] < 12]).run()
    with project.daemon() as daemon:
        text = blocks(client_of(daemon), "monitors/risk/sections/summary", "text")[0]["text"]
    assert "yet to come. In 2024-03-09 to 2024-03-15, " in text
    assert f"loss was {show(truth(rows[rows['day'].between(5, 11)])['loss'])}" in text
