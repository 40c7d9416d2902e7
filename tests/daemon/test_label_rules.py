"""Labels that default, that mature, that serve several rows, or that only some rows get."""

import itertools
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from fastapi.testclient import TestClient
from sklearn import metrics

from monitor.core.stats.label_selection import inputs_differ
from monitor.store import monitors
from monitor.web.app import create_app
from tests.setting_up import checked, init, remarks
from tests.sources.logs import csv, figures, figures_of, write
from tests.world import DAY, START, Project, rebuild, stream

TODAY = (pd.Timestamp.now("UTC") - START) // DAY
RECENT = stream(6, 60, first_day=TODAY - 6)


def chargebacks(project, rows=RECENT, **settings):
    settings = {"label_default": 0, "label_deadline": "3d"} | settings
    return project.configure(**settings).log(rows, labels=False).label(rows[rows["label"] == 1])


def test_a_window_has_no_figures_until_it_is_mature_and_then_the_right_ones(stored):
    history = chargebacks(stored).run().history()
    assert figures(stored) == figures_of(RECENT[:180]) + [(60, 0, None)] * 3
    assert history[2]["metrics"]["auc"] == pytest.approx(
        metrics.roc_auc_score(*RECENT[120:180][["label", "score"]].T.values)
    )
    assert [(e["metrics"]["auc"], "Not mature" in e["notes"][0]) for e in history[3:]] == [(None, True)] * 3
    assert figures(stored.configure(label_deadline="1d").run()) == [*figures_of(RECENT[:300]), (60, 0, None)]
    stored.configure(label_default=None, label_deadline=None).run()
    assert [entry["labelled"] for entry in stored.history()] == RECENT.groupby("day")["label"].sum().tolist()


def test_a_label_that_comes_after_the_deadline_still_counts_and_so_does_a_late_row(project):
    late = RECENT.index % 7 == 0
    chargebacks(project, RECENT[~late]).run()
    assert figures(chargebacks(project, RECENT[late]).run())[:3] == figures_of(RECENT[:180])


def test_no_window_matures_after_labels_have_stopped(project):
    project.configure(label_default=0, label_deadline="1d").log(RECENT, labels=False).run()
    assert [entry["labelled"] for entry in project.history()] == [0] * 6
    project.label(RECENT[:120].query("label == 1")).run()
    stopped, monitor = datetime.now(UTC) - timedelta(days=4), project.status().id
    project.query(lambda connection, _: monitors.change(connection, monitor, labels_arrived=stopped))
    assert figures(project.run()) == figures_of(RECENT[:120]) + [(60, 0, None)] * 4


def test_no_window_matures_while_a_file_of_labels_cannot_be_read(project):
    positives = RECENT.query("label == 1")[["id", "label"]]
    write(project.folder / "labels/a.csv", csv(positives[::2]))
    write(project.folder / "labels/b.csv", csv(positives[1::2].rename(columns={"id": "key"})))
    project.configure(labels={"type": "file", "path": "labels"}, label_default=0, label_deadline="3d")
    assert figures(project.log(RECENT, labels=False).run(fails="b.csv")) == [(60, 0, None)] * 6
    write(project.folder / "labels/b.csv", csv(positives[1::2]))
    assert figures(project.run())[:3] == figures_of(RECENT[:180])


def test_rows_are_not_pruned_before_they_are_mature(project):
    chargebacks(project, keep_rows="1d").run().configure(label_deadline="1s").run()
    assert figures(project)[:5] == figures_of(RECENT[:300])


def test_a_default_that_is_no_class_is_refused_and_nothing_is_judged(project):
    chargebacks(project, label_default="fine").run(fails='label_default is "fine".*"0", "1"')
    assert [entry["loss"] for entry in project.history()] == [None] * 6


def test_a_list_of_ids_alone_can_be_the_positives(project):
    rows = stream(2, 60)
    write(project.folder / "labels.csv", csv(rows.query("label == 1")[["id", "timestamp"]]))
    assert "`label_default` to 0" in remarks(project.log(rows, labels=False), "failed")
    project.configure(label_default=0, columns={"prediction": "score", "label": "not_null(label, '1')"})
    assert figures(project.run()) == figures_of(rows)


ORDERS = stream(2, 100).assign(
    shop=lambda rows: "s#" + (rows.index % 7).astype(str), order=lambda rows: rows.index // 7
)
ORDERS = ORDERS.drop(columns="id")


def test_an_id_of_several_columns_from_init_on(project):
    write(project.folder / "scores/a.csv", csv(ORDERS.drop(columns="label")))
    ORDERS[["order", "shop", "label"]].astype({"order": float}).to_parquet(project.folder / "labels.parquet")
    assert init(project, "scores", labels="labels.parquet").columns.id == ["shop", "order"]
    assert (figures(project.run()), project.status().duplicates) == (figures_of(ORDERS), 0)


def test_deleting_a_repeat_from_a_delta_table_leaves_the_row_with_its_id_of_several_columns(project):
    write_deltalake(folder := project.folder / "table", ORDERS.assign(copy=0))
    write_deltalake(folder, ORDERS[:30].assign(copy=1, score=0.5), mode="append")
    columns = {"id": ["shop", "order"], "prediction": "score"}
    project.configure(predictions={"type": "file", "path": "table"}, labels=None, columns=columns).run()
    DeltaTable(folder).delete("copy = 1")
    assert figures(project.run()) == figures_of(ORDERS)


def forecasts(days=4):
    """Each day, each shop's sales are forecast for the next three."""
    rows = stream(days, 60, task="regression").drop(columns=["label", "region"])
    rows = rows.assign(shop=rows.index % 20, horizon=rows.index // 20 % 3 + 1)
    rows["sales_date"] = (rows["timestamp"].dt.floor("D") + rows["horizon"] * DAY).dt.tz_localize(None)
    sales = rows[["shop", "sales_date"]].drop_duplicates(ignore_index=True)
    return rows, sales.assign(label=np.random.default_rng(0).normal(size=len(sales)).round(2))


def errors_of(rows, sales, by="day"):
    joined = rows.merge(sales, on=["shop", "sales_date"], how="left")
    squares = ((joined["label"] - joined["score"]) ** 2).groupby(joined[by])
    return [
        (len(one), one.count(), pytest.approx(one.mean(), 1e-5) if one.count() else None)
        for _, one in squares
    ]


def test_one_days_sales_label_every_horizon_from_init_on(tmp_path):
    project, (rows, sales) = Project(tmp_path, "regression"), forecasts()
    project.log(rows.drop(columns="id"), labels=False)
    write(project.folder / "sales.csv", csv(sales.rename(columns={"label": "sold"})))
    columns = init(project, "scores", labels="sales.csv").columns
    assert (columns.join, columns.time, columns.label) == (["shop", "sales_date"], "timestamp", "sold")
    assert "240 have a label" in checked(project)
    assert figures(project.run()) == errors_of(rows, sales)
    rebuild(project.configure(window="7d"))
    assert figures(project) == errors_of(rows.assign(week=0), sales, "week")
    project.configure(columns=project.monitor["columns"] | {"join": "shop"}).run(fails="columns.join changed")


def test_shared_labels_and_their_rows_may_come_in_any_order(tmp_path, new_database):
    columns = {"join": ["shop", "sales_date"], "prediction": "score"}
    labels = {"type": "file", "path": "sales"}
    project = Project(tmp_path, "regression", new_database(), columns=columns, labels=labels)
    rng, (rows, sales) = np.random.default_rng(0), forecasts()
    row_turn, sales_turn = rng.integers(3, size=len(rows)), rng.integers(4, size=len(sales))
    for turn in range(3):
        project.log(rows[row_turn == turn], labels=False)
        # Each is wrong at first, and is corrected in the next file.
        wrong = sales[sales_turn == turn + 1].assign(label=99) if turn < 2 else sales[:0]
        write(project.folder / f"sales/{turn}.csv", csv(pd.concat([sales[sales_turn == turn], wrong])))
        project.run()
    assert (figures(project), project.status().early_labels) == (errors_of(rows, sales[sales_turn < 3]), 0)


@pytest.mark.parametrize("chosen", ["score < 0.5", "noise > 0", "index % 2 == 0"])
def test_labels_that_only_some_kind_of_row_gets_are_said_to_be_no_fair_sample(project, chosen):
    rows, unfair = stream(5, 200), "index" not in chosen
    project.configure(checks=[{"type": "performance", "min": {"auc": 0.99}}])
    project.log(rows, labels=False).label(rows.query(chosen))
    said = [remarks(project, "note"), *(" ".join(entry["notes"]) for entry in project.run().history())]
    [alert] = project.incidents(check="performance")
    said.append(alert["summary"])
    with project.daemon() as daemon:
        client = TestClient(create_app(daemon), base_url="http://127.0.0.1:9464")
        said += [client.get(f"/api/v1/monitors/risk/{path}").text for path in ("page", "sections/summary")]
        assert f'labels_biased{{monitor="risk"}} {unfair:.1f}' in client.get("/metrics").text
    assert {"no fair sample" in text for text in said} == {unfair}


def test_labels_that_come_at_random_are_a_fair_sample_of_any_number_of_features():
    rng = np.random.default_rng(0)
    for rows, coverage in itertools.product((30, 300, 3000), (0.02, 0.5, 0.98)):
        slots = rng.geometric(0.2, (rows, 200)).clip(max=19)
        assert not any(inputs_differ(slots, rng.random(rows) < coverage) for _ in range(10))
