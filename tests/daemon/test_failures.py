"""A bad file, model, monitor or check is reported, and stops nothing else."""

import json
from typing import ClassVar

import numpy as np
import pytest

from monitor.contracts import Check
from tests.world import during, incident_states, stream, swapped


def test_a_check_that_fails_resolves_nothing_and_stops_no_other(project):
    class Broken(Check, frozen=True):
        runs_on: ClassVar = "rows"

        def evaluate(self, history):
            raise KeyError("oops")

    rows = stream(
        26,
        fault=lambda frame: during(20, 99, "plan", swapped)(
            during(5, 12, "noise", lambda c: c * np.nan)(frame)
        ),
    )
    project.log(rows[rows["day"] < 10]).run().log(rows[rows["day"] >= 10])
    with project.daemon() as daemon:
        daemon.jobs["risk"].checks["data_quality"] = Broken()
        daemon.run_once()
    assert 'The check "data_quality" failed: KeyError' in daemon.errors["risk"]
    assert (incident_states(project, "data_quality"), incident_states(project, "loss_attribution")) == (
        [("warning", 5, "open")],
        [("critical", 20, "open")],
    )
    assert incident_states(project.run(), "data_quality") == [("warning", 5, "resolved")]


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


def test_json_lines_that_all_lack_a_key_stay_unread(project):
    def write(name, rows):
        rows.to_json(project.folder / "scores" / name, orient="records", lines=True, date_format="iso")

    write("a.jsonl", stream(1))
    project.run()
    write("b.jsonl", stream(1, first_day=1).rename(columns={"timestamp": "event_ts"}))
    assert project.run(fails='b.jsonl has no column "timestamp"').status().rejected == {}
    assert project.configure(columns={"time": "event_ts"}).run().status().rows == 600
