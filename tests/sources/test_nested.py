"""Paths into nested data, requests of several rows, and responses that are logged apart."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from monitor.config.settings import Columns
from monitor.core.data.values import table_of_records
from monitor.runtime.reading import Layout
from monitor.web.pushing import store_push
from tests.setting_up import checked, init, remarks
from tests.sources.logs import figures, figures_of, tables_holding, write
from tests.sources.platforms import (
    bare,
    lines,
    named,
    request_id,
    requests_of,
    scores,
    when,
    with_request_ids,
)
from tests.world import FEATURES, Project, same_history, stream

ROWS = stream(2, 60)
SSN = "078-05-1120"


def nested(row, as_text=False):
    inner = json.dumps if as_text else lambda value: value
    return {
        "meta": {"requestId": row["id"], "at": row["timestamp"].isoformat(), "region": row["region"]},
        "request": inner({"ssn": SSN, "features": {name: row[name] for name in FEATURES}}),
        "response": inner({"body": inner({"score": row["score"], "decision": row["score"] > 0.5})}),
    }


PATHS = {
    "id": "meta.requestId",
    "time": "meta.at",
    "features": "request.features",
    "prediction": "response.body.score",
}


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("flat")).log(ROWS).run().history()


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv"])
def test_init_finds_the_paths_in_any_file(project, flat, kind):
    records = [nested(row, as_text=kind != "parquet") for row in ROWS.to_dict("records")]
    frame, path = pd.DataFrame(records), project.folder / f"log.{kind}"
    if kind == "jsonl":
        write(path, lines(records))
    elif kind == "parquet":
        frame.to_parquet(path)
    else:
        frame.assign(meta=frame["meta"].map(json.dumps)).to_csv(path, index=False)
    project.label(ROWS)
    columns = init(project, path.name, labels="labels.csv", reference=None).columns
    assert columns.model_dump(include=set(PATHS)) == PATHS | {"id": "meta.requestId || id"}
    project.configure(reference={"type": "file", "path": "reference.parquet"})
    assert "logged prediction in 120 of 120" in checked(project)
    assert figures(project.run()) == figures_of(ROWS)
    assert [e["contributions"] for e in project.history()] == [
        pytest.approx(e["contributions"]) for e in flat
    ]
    assert tables_holding(project, SSN) == []


def test_features_that_lie_apart_are_gathered_and_a_segment_may_be_a_path(project):
    records = [
        {"id": row["id"], "timestamp": row["timestamp"].isoformat(), "p": row["score"], "label": row["label"]}
        | {"loan": {"debt": row["debt"], "plan": row["plan"], "noise": row["noise"]}}
        | {"customer": {"Income": row["income"], "age": row["age"], "home region": row["region"]}}
        for row in ROWS.to_dict("records")
    ]
    write(project.folder / "log.jsonl", lines(records))
    init(project, "log.jsonl")
    project.configure(segments=['customer."home region"'])
    assert "logged prediction in 120 of 120" in checked(project)
    assert (figures(project.run()), "blobs" in tables_holding(project, "north")) == (figures_of(ROWS), True)


@pytest.mark.parametrize("seed", range(20))
def test_requests_of_any_size_give_the_rows_that_pandas_does(seed):
    rng = np.random.default_rng(seed)
    sizes, classes = rng.integers(0, 4, 12), int(rng.choice([1, 3]))
    records = [
        {
            "key": f"k{at}",
            "items": [{"sku": f"{at}-{n}", "x": {"a": rng.normal(), "b": "01"}} for n in range(size)],
            "answer": rng.random((size, classes)).squeeze(axis=(1,) * (classes == 1)).tolist(),
        }
        for at, size in enumerate(sizes)
    ]
    wanted = pd.DataFrame(records)[sizes > 0].explode(["items", "answer"], ignore_index=True)
    if seed % 2:
        records = [{name: v if name == "key" else json.dumps(v) for name, v in r.items()} for r in records]
    columns = Columns(id="items[*].sku", features="items[*].x", prediction="answer")
    found = Layout("predictions", columns).tidy(table_of_records(records)).to_pydict()
    assert found == {
        "a": [item["x"]["a"] for item in wanted["items"]],
        "b": ["01"] * len(wanted),
        "key": wanted["key"].tolist(),
        "answer": wanted["answer"].tolist(),
        "items[*].sku": [item["sku"] for item in wanted["items"]],
    }


def batches(rows):
    for part in requests_of(rows, 3):
        yield {"id": request_id(part), "timestamp": when(part), "inputs": bare(part), "score": scores(part)}


def test_rows_of_one_request_are_numbered_or_have_a_place_of_their_own(tmp_path, project):
    write(project.folder / "scores/a.jsonl", lines(batches(ROWS)))
    numbered = with_request_ids(ROWS, 3)
    parts = numbered["id"].str.split("#", expand=True)
    numbered.assign(id=parts[0], request_row=parts[1]).to_csv(project.folder / "labels.csv")
    columns = {"id": ["id", "request_row"], "features": "inputs", "prediction": "score"}
    assert figures(project.configure(columns=columns).run()) == figures_of(ROWS)

    placed = Project(tmp_path / "placed", labels=None, columns=columns | {"id": None})
    for count in (20, 40):
        write(placed.folder / "scores/a.jsonl", lines(list(batches(ROWS))[:count]))
        placed.run()
    assert (placed.status().rows, placed.status().duplicates) == (120, 0)


def halves(rows):
    parts = requests_of(rows, 3)
    asked = [{"trace": request_id(p), "at": when(p), "request": {"rows": named(p, "id")}} for p in parts]
    return asked, [{"trace": request_id(part), "response": {"scores": scores(part)}} for part in parts]


def test_responses_in_a_file_of_their_own_meet_their_requests_from_init_on(stored):
    asked, answered = halves(ROWS)
    write(stored.folder / "scores/responses.jsonl", lines(answered[10:]))
    write(stored.folder / "scores/requests.jsonl", lines(asked[:30]))
    assert init(stored.label(ROWS), "scores", labels="labels.csv").columns.request_id == "trace"
    assert "logged prediction in 60 of 60" in checked(stored)
    assert figures(stored.run()) == figures_of(ROWS[30:90])
    write(stored.folder / "scores/later.jsonl", lines([*answered[:10], *asked[30:]]))
    assert (figures(stored.run()), stored.status().duplicates) == (figures_of(ROWS), 0)


def test_halves_that_share_their_id_need_no_setting_and_a_wrong_path_is_refused(project):
    records = [nested(row) for row in ROWS.to_dict("records")]
    apart = [record | {gone: None} for record in records for gone in ("request", "response")]
    write(project.folder / "scores/a.jsonl", lines(apart))
    ROWS.rename(columns={"id": "requestId"}).to_csv(project.folder / "labels.csv")
    project.configure(columns=PATHS | {"prediction": "response.body.scoer"})
    assert 'no column "response.body.scoer"' in remarks(project, "failed")
    assert figures(project.configure(columns=PATHS).run()) == figures_of(ROWS)
    write(project.folder / "scores/a.jsonl", lines(apart[1::2]))
    assert "no request has met its response" in remarks(project, "failed")


@pytest.mark.parametrize("ignored", ["ssn", "request.features.ssn"])
def test_an_ignored_feature_is_kept_nowhere_while_it_waits_or_is_set_aside(project, ignored):
    records = [nested(row) for row in ROWS.to_dict("records")]
    for record in records:
        record["request"]["features"]["ssn"] = SSN
    records[0]["response"], records[1]["request"] = None, f'{{"ssn": "{SSN}'
    project.configure(predictions="push", labels=None, columns=PATHS | {"ignore": [ignored]})
    with project.daemon() as daemon:
        store_push(daemon.jobs["risk"], daemon.db, "predictions", json.dumps(records).encode(), {})
    assert tables_holding(project, SSN) == []
    assert (project.run().status().rows, tables_holding(project, SSN)) == (118, [])


def test_an_ignored_key_is_kept_nowhere_in_columns_that_no_path_goes_into(project):
    others = {"customer": {"tier": "gold", "ids": [{"SSN": SSN}]}, "cut": f'{{"ssn": "{SSN}'}
    others["twice"] = json.dumps({"body": json.dumps({"ssn": SSN})})
    records = ROWS.astype({"timestamp": str}).to_dict("records")
    write(project.folder / "scores/a.jsonl", lines(record | others for record in records))
    project.configure(labels=None, columns={"prediction": "score", "ignore": ["ssn"]}).run()
    assert (tables_holding(project, SSN), tables_holding(project, "gold")) == ([], ["blobs"])
    assert figures(project) == figures_of(ROWS)


@pytest.mark.parametrize("pushed", [False, True])
def test_one_very_deep_record_stops_no_other(project, pushed):
    records = ROWS.astype({"timestamp": str}).to_dict("records")
    records[0]["trace"] = json.loads("[" * 100 + "]" * 100)
    if pushed:
        with project.configure(predictions="push").daemon() as daemon:
            store_push(daemon.jobs["risk"], daemon.db, "predictions", lines(records).encode(), {})
    else:
        write(project.folder / "scores/a.jsonl", lines(records))
    assert figures(project.configure(labels=None).run()) == figures_of(ROWS)


def test_a_column_whose_name_looks_like_a_path_is_that_column():
    table = pa.table({"user.id": [1], "user": [{"id": 2}], "Sepal.Length": [3.0]})
    found = Layout("predictions", Columns(id="user.id"), ["Sepal.Length"]).tidy(table)
    assert (found["user.id"].to_pylist(), found["Sepal.Length"].to_pylist()) == ([1], [3.0])


def test_a_nested_time_keeps_its_zone(tmp_path, project):
    records = [nested(row) for row in ROWS.to_dict("records")]
    write(project.folder / "scores/a.jsonl", lines(records))
    project.label(ROWS)  # Under the name `id`.
    there = {"timezone": "America/New_York"}
    pd.read_parquet(path := project.folder / "reference.parquet").rename(
        columns={"timestamp": "at"}
    ).to_parquet(path)
    history = project.configure(columns=PATHS, **there).run().history()
    assert same_history(history, Project(tmp_path / "flat", **there).log(ROWS).run().history())
