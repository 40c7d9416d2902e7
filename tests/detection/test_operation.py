"""Models as teams run them: new versions, canaries, thin and late labels, and calendars."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from prometheus_client.parser import text_string_to_metric_families
from sklearn.metrics import log_loss

from monitor.reports import records
from monitor.web.metrics import scrape
from monitor.web.overview import cards
from tests.world import (
    FEATURES,
    START,
    Project,
    day_of,
    during,
    model,
    model_inputs,
    pages,
    scored,
    stream,
    swapped,
)  # fmt: skip

ONSET = 20
FLIPPED = during(ONSET, 999, "debt", lambda column: -column)


def versioned(project, depths):
    """Each version is a file. `depths` gives the model behind each name."""
    for name, depth in depths.items():
        model(depth=depth).save_model(project.folder / f"{name}.json")
    columns = {"prediction": "score", "version": "version"}
    return project.configure(model={"type": "xgboost", "path": "{version}.json"}, columns=columns)


def retrained(project, rows, every):
    rows = rows.assign(version="v" + (rows["day"] // every).astype(str))
    depths = {name: 3 + at % 2 for at, name in enumerate(rows["version"].unique())}
    versioned(project, depths)
    return pd.concat(scored(own, depth=depths[name]) for name, own in rows.groupby("version", sort=False))


def card(project):
    with project.daemon() as daemon:
        return cards(daemon)[0]


def gauge(project, name):
    with project.daemon() as daemon:
        text = scrape(daemon.settings, daemon.db, {}).decode()
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {one.labels.get("version"): one.value for one in samples if one.name == f"shapley_monitor_{name}"}


def test_label_coverage_that_falls_for_good_is_still_judged(project):
    rows = stream(30, fault=FLIPPED)
    project.log(rows, labels=False).label(rows[(rows["day"] < 12) | (rows.index % 5 > 0)]).run()
    [page] = project.incidents("critical")
    assert not page["estimated"]
    assert {entry["verdicts"]["loss_attribution"] for entry in project.history()[12:]} == {"judged"}


def test_a_new_version_every_five_days_is_one_history(project):
    project.log(retrained(project, stream(40, fault=during(22, 99, "plan", swapped)), 5)).run()
    assert pages(project) == [("plan", 22, "open")]
    assert project.incidents("warning") == []
    verdicts = project.query(records.version_verdicts)
    assert [one["version"] for one in verdicts] == [f"v{at}" for at in range(1, 8)]
    assert "worse" not in {one["verdict"] for one in verdicts}


def test_a_replaced_file_keeps_the_open_incident(project):
    rows = stream(34, fault=FLIPPED)
    project.log(rows[rows["day"] < 26]).run()
    model(depth=4).save_model(project.folder / "model.json")
    project.log(scored(rows[rows["day"] >= 26], depth=4)).run()
    assert pages(project) == [("debt", ONSET, "open")]


@pytest.mark.parametrize("lateness", [0, 14])
def test_a_backlog_gives_the_incidents_and_messages_of_live_running(tmp_path, receiver, lateness):
    fault = during(ONSET, 27, "debt", lambda column: column * 10)
    second = during(33, 99, "plan", swapped)
    results = []
    for name in ("live", "backlog"):
        project = Project(tmp_path / name)
        rows = retrained(project, stream(42 + lateness, 150, fault=lambda own: second(fault(own))), 14)
        project.configure({"notify": [{"type": "webhook", "url": receiver.url, "min_severity": "critical"}]})
        already = len(receiver.bodies)
        with project.daemon() as daemon:
            for _, own in rows.groupby("day") if name == "live" else [(0, rows)]:
                project.log(own, labels=False).label(rows[(rows["day"] + lateness).isin(own["day"])])
                daemon.run_once()
        sent = sorted((body["event"], body["title"]) for body in receiver.bodies[already:])
        kept = "severity", "onset", "detected", "resolved", "summary"
        results.append(
            ([[one[key] for key in kept] for one in project.incidents("critical", "warning")], sent)
        )
        assert pages(project) == [("debt", ONSET, "resolved"), ("plan", 33, "open")]
    assert results[0][0] == results[1][0]
    assert [event for event, _ in results[0][1]] == ["opened", "opened", "resolved"]
    # A backlog sends nothing about a fault that is over.
    assert [message for message in results[0][1] if "debt" not in message[1]] == results[1][1]


def test_fifteen_labels_a_window_are_pooled(project):
    rows = stream(50, fault=during(30, 99, "plan", swapped))
    flipped = rows.assign(label=rows["label"].mask(rows["day"] >= 30, 1 - rows["label"]))
    project.log(rows, labels=False).label(flipped[rows.index % 20 == 0]).run()
    assert len(pages(project)) == 1
    assert project.history()[-1]["verdicts"]["loss_attribution"] == "judged"


def test_labels_that_all_turn_zero_are_blamed_though_the_loss_falls(tmp_path):
    def rare(days, first_day):
        rows = stream(days, 2000, first_day=first_day)
        return rows[(rows["label"] == 0) | (rows.index % 25 == 0)].drop(columns="score")

    project, train, rows = Project(tmp_path, columns={"prediction": None}), rare(15, -40), rare(28, 0)
    fitted = xgboost.XGBClassifier(n_estimators=30, max_depth=3, enable_categorical=True)
    fitted.fit(model_inputs(train), train["label"]).save_model(tmp_path / "model.json")
    rare(10, -10).drop(columns="day").to_parquet(tmp_path / "reference.parquet")
    history = project.log(rows.assign(label=rows["label"] * (rows["day"] < ONSET))).run().history()
    assert history[-1]["loss"] < history[0]["loss"] / 2
    [page] = project.incidents("critical", "warning")
    assert (page["cause"], page["culprits"], day_of(page["onset"])) == ("outcome", [], ONSET)
    assert "check the labels" in page["summary"]


def test_a_label_fault_in_some_rows_says_where_and_what_it_costs(project):
    rows = stream(30, 600)
    hit = (rows["day"] >= ONSET) & (rows["plan"] == "basic")
    wrong = rows.assign(label=rows["label"].mask(hit, 0))
    [page] = project.log(wrong).run().incidents("critical", "warning")
    assert (page["cause"], page["where"][0]) == ("outcome", {"feature": "plan", "values": ["basic"]})
    old, new = (own[own["day"] >= ONSET] for own in (rows, wrong))
    rise = log_loss(new["label"], new["score"]) - log_loss(old["label"], old["score"])
    assert page["loss_change"] == pytest.approx(rise, rel=0.15)
    mistakes = [((own["score"] >= 0.5) != own["label"]).sum() for own in (old, new)]
    assert page["wrong_decisions"] == pytest.approx(mistakes[1] - mistakes[0], rel=0.2)


def test_a_version_with_a_feature_that_the_reference_lacks_is_judged(project):
    def with_tenure(rows):
        return rows.assign(tenure=np.random.default_rng(0).normal(size=len(rows)) + rows["label"])

    versioned(project, {"v1": 3})
    train, rows = (
        with_tenure(stream(20, seed=5)),
        with_tenure(stream(34, fault=during(26, 99, "plan", swapped))),
    )
    inputs = [model_inputs(own).join(own["tenure"]) for own in (train, rows)]
    second = xgboost.XGBClassifier(n_estimators=30, max_depth=3, enable_categorical=True)
    second.fit(inputs[0], train["label"]).save_model(project.folder / "v2.json")
    late = rows["day"] >= 16
    project.log(rows[~late].drop(columns="tenure").assign(version="v1"))
    project.log(rows.assign(version="v2", score=second.predict_proba(inputs[1])[:, 1])[late]).run()
    assert set(project.history()[-1]["contributions"]) == {*FEATURES, "tenure"}
    assert pages(project) == [("plan", 26, "open")]


def test_a_bad_canary_pages_until_it_is_rolled_back(project):
    versioned(project, {"v1": 3})
    train, rows = stream(20, seed=5), stream(30, 600).assign(version="v1")
    bad = xgboost.XGBClassifier(n_estimators=30, max_depth=3, enable_categorical=True)
    bad.fit(model_inputs(train), 1 - train["label"]).save_model(project.folder / "v2.json")
    canary = rows["day"].between(ONSET, 24) & (rows.index % 10 == 0)
    theirs = log_loss(rows["label"][canary], rows["score"][canary])
    rows.loc[canary, ["version"]], rows.loc[canary, "score"] = (
        "v2",
        bad.predict_proba(model_inputs(rows[canary]))[:, 1],
    )

    [page] = project.log(rows[rows["day"] < 25]).run().incidents("critical", "warning")
    assert (page["severity"], page["cause"], page["version"]) == ("critical", "model", "v2")
    [verdict] = project.query(records.version_verdicts)
    assert (verdict["verdict"], verdict["against"], verdict["method"]) == ("worse", "v1", "same rows")
    assert verdict["low"] < log_loss(rows["label"][canary], rows["score"][canary]) - theirs < verdict["high"]
    last = rows[rows["day"] == 24]
    losses = {
        name: log_loss(own["label"], own["score"]) for name, own in [(None, last), *last.groupby("version")]
    }
    assert gauge(project, "loss") == pytest.approx(losses, rel=1e-4)
    assert gauge(project, "incident")["v2"] == 1

    [page] = project.log(rows[rows["day"] >= 25]).run().incidents("critical", "warning")
    assert page["resolution"] == "recovered"
    assert set(gauge(project, "loss")) == {None}


def test_a_monitor_is_healthy_only_while_it_judges(project):
    rows = stream(45)
    steps = [
        (rows[rows["day"] < 3], True, "waiting", 0),
        (rows[rows["day"].between(3, 19)], True, "healthy", 1),
        (rows[rows["day"].between(20, 24)], False, "unconfirmed", 1),
        (rows[rows["day"] >= 25], False, "warning", 0),
    ]
    assert card(project)["health"] == "waiting"
    for part, labels, health, judging in steps:
        project.log(part, labels).run()
        assert (card(project)["health"], gauge(project, "judging")) == (health, {None: judging})
    assert "has not been judged since 2024-03-24" in project.incidents(check="judging")[0]["summary"]
    assert project.history()[-1]["verdicts"]["loss_attribution"] == "inputs judged; waiting for labels"
    assert card(project.label(rows[rows["day"] >= 20]).run())["health"] == "healthy"


def test_a_monitor_that_cannot_page_is_not_healthy(project):
    assert card(project.configure(checks=["drift"]).log(stream(12)).run())["health"] == "not judging"


def on_days(rows, days):
    return rows.assign(debt=rows["debt"].mask(days, rows["debt"] * 10))


def test_holidays_are_not_judged(project):
    rows = stream(30, 500, fault=lambda own: on_days(own, own["day"].between(20, 23)))
    dates = [f"{START + pd.Timedelta(days=day):%Y-%m-%d}" for day in range(20, 24)]
    assert project.configure(holidays=dates).log(rows).run().incidents("critical", "warning") == []
    assert project.history()[21]["verdicts"]["loss_attribution"] == "a holiday"


def test_what_comes_every_month_stops_alarming(project):
    rows = stream(125, 300, fault=lambda own: on_days(own, (own["timestamp"].dt.day <= 4) & (own["day"] > 9)))
    found = project.log(rows).run().incidents(check="loss_attribution")
    assert [one["severity"] for one in found] == ["critical", "critical", "info", "info"]


def test_a_month_that_the_reference_lacks_is_not_out_of_range(tmp_path):
    def dated(rows):
        return rows.assign(noise=rows["timestamp"].dt.month.astype(float))

    project = Project(tmp_path)
    dated(stream(14, 200, first_day=-14)).drop(columns="day").to_parquet(tmp_path / "reference.parquet")
    assert project.log(stream(70, 100, fault=dated)).run().incidents() == []
