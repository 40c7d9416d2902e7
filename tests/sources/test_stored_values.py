"""A value means the same however it is stored."""

import io
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core.data.values import as_text
from monitor.web.pushing import store_push
from monitor_plugins.sources import lines
from tests.sources.logs import csv, figures, figures_of, write
from tests.sources.test_files import Reader
from tests.world import stream

ROWS = stream(2, 60)
SCORES = ROWS.drop(columns=["day", "label"])
UUIDS = [uuid.UUID(bytes=np.random.default_rng(n).bytes(16)) for n in range(len(ROWS) - 1)] + [
    uuid.UUID(int=7)
]
SPELLINGS = {
    "binary": pa.array([one.bytes for one in UUIDS], pa.binary(16)),
    "uuid": pa.array([one.bytes for one in UUIDS], pa.uuid()),
    "text": pa.array(map(str, UUIDS)),
    "hex": pa.array([one.hex.upper() for one in UUIDS]),
}


def parquet(rows, options=None, **columns):
    table = pa.Table.from_pandas(rows.drop(columns=list(columns), errors="ignore"), preserve_index=False)
    for name, column in columns.items():
        table = table.append_column(name, column)
    pq.write_table(table.replace_schema_metadata(), content := io.BytesIO(), **options or {})
    return content.getvalue()


def records(rows):
    return rows.assign(timestamp=rows["timestamp"].map(str)).to_dict("records")


@pytest.mark.parametrize("first", [15265071282614294648, 2**70, -(2**64)])
@pytest.mark.parametrize("form", ["lines", "array", "push"])
def test_long_whole_numbers_in_json_join_their_digits(project, first, form):
    ids = pd.Series([5, *range(first, first + len(ROWS) - 1)], dtype=object)
    rows = records(SCORES.assign(id=ids))
    text = "\n".join(map(json.dumps, rows)) if form == "lines" else json.dumps(rows)
    if form == "push":
        with project.configure(predictions="push").daemon() as daemon:
            store_push(daemon.jobs["risk"], daemon.db, "predictions", text.encode(), {})
    else:
        write(project.folder / "scores" / "log.json", text)
    assert figures(project.label(ROWS.assign(id=ids)).run()) == figures_of(ROWS)


@pytest.mark.parametrize("labels_first", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs"), [("binary", "binary"), ("binary", "text"), ("uuid", "hex"), ("hex", "binary")]
)
def test_a_uuid_joins_in_any_spelling(project, ours, theirs, labels_first):
    project.configure(labels={"type": "file", "path": "labels.parquet"})
    write(project.folder / "labels.parquet", parquet(ROWS[["label"]], id=SPELLINGS[theirs]))
    if labels_first:
        project.run()
    for rows in (SCORES.assign(noise=0), SCORES):
        write(project.folder / "scores" / "a.parquet", parquet(rows, id=SPELLINGS[ours]))
        assert (figures(project.run()), project.status().early_labels) == (figures_of(ROWS), 0)


def test_decimal_ids_join_integers(project):
    ids = pa.array(map(Decimal, ROWS["id"].tolist()), pa.decimal128(38, 10))
    write(project.folder / "scores" / "a.parquet", parquet(SCORES, id=ids))
    assert figures(project.label(ROWS).run()) == figures_of(ROWS)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_ids_that_a_float_has_rounded_are_refused(project, name):
    rows = SCORES.assign(id=(SCORES["id"] + 2**62).astype(float))
    write(project.folder / "scores" / name, csv(rows) if name == "a.csv" else rows.to_parquet())
    project.run(fails="lost their last digits.*Write them as integers or as text")


def test_a_row_of_any_types_can_be_set_aside(project):
    count = len(ROWS)
    unused = {
        "trace": SPELLINGS["binary"],
        "blob": pa.array([b"\xff\x00"] * count),
        "nested": pa.array([{"key": b"\xff"}] * count),
        "took": pa.array([5] * count, pa.duration("ms")),
        "half": pa.array(np.ones(count, np.float16)),
    }
    rows = SCORES.assign(timestamp=SCORES["timestamp"].mask(SCORES.index == 0))
    write(project.folder / "scores" / "a.parquet", parquet(rows, **unused))
    assert figures(project.label(ROWS).run()) == figures_of(ROWS[1:])
    [row] = project.rejected()
    assert (row["reason"], json.loads(row["row"])["trace"]) == ("bad_time", str(UUIDS[0]))


def test_bytes_that_are_text_read_as_text():
    assert as_text(pa.array(["Zürich 16 bytes".encode(), b"\xff", None])).to_pylist() == [
        "Zürich 16 bytes",
        "ff",
        None,
    ]


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_are_in_utc(project, store_schema):
    times = pd.Series(["2024-07-01 12:00"] * (len(ROWS) - 1) + ["9999-12-31 00:00"], dtype="datetime64[us]")
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    write(project.folder / "scores" / "a.parquet", parquet(SCORES.assign(timestamp=times), options))
    [entry] = project.configure(timezone="America/New_York", window="1h").run().history()
    assert pd.Timestamp(entry["start"]) == pd.Timestamp("2024-07-01 12:00Z")
    assert project.status().rejected == {"bad_time": 1}


def test_partitions_read_as_pyarrow_reads_them(tmp_path):
    table = pa.table({"id": [1, 2, 3], "region": ["a/b c", None, "north"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["region"])
    assert (tmp_path / "region=__HIVE_DEFAULT_PARTITION__").is_dir()
    assert sorted(Reader(tmp_path).rows(), key=lambda row: row["id"]) == table.to_pylist()


def spark_cell(text):
    quoted = any(mark in text for mark in '",\n')
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' if quoted else text


CELLS = ['5" nail', '"', 'say "hi", go', '{"a": "b\\"c"}', 'two\nlines "x"', 'end"', "C:\\dir\\", "plain"]


@pytest.mark.parametrize("block", [40, 1000])
@pytest.mark.parametrize("writer", ["spark", "pandas"])
def test_quotes_in_a_cell_may_be_doubled_or_escaped(tmp_path, monkeypatch, writer, block):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block)
    rows = pd.DataFrame({"id": map(str, range(len(CELLS))), "a": CELLS, "b": CELLS[::-1]})
    spark = "id,a,b\n" + "".join(",".join(map(spark_cell, row)) + "\n" for row in rows.to_numpy())
    write(tmp_path / "a.csv", spark if writer == "spark" else csv(rows, quoting=1))
    assert Reader(tmp_path).rows() == rows.to_dict("records")


def test_escape_settles_a_line_that_can_be_read_both_ways(tmp_path):
    path = write(tmp_path / "a.csv", 'id,x\n1,"a\\\\b,c"\n')
    assert Reader(path).rows() == pd.read_csv(path, dtype=str).to_dict("records")
    assert Reader(path, escape="\\").rows() == pd.read_csv(path, dtype=str, escapechar="\\").to_dict(
        "records"
    )


def test_an_inch_mark_holds_up_no_line_after_it(tmp_path):
    path = write(tmp_path / "a.csv", 'id,x\n1,5" nail\n2,b\n')
    batch = Reader(path).batches()[0]
    assert (batch.rows.to_pylist(), batch.provisional) == (
        pd.read_csv(path, dtype=str).to_dict("records"),
        None,
    )


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_from_pandas_is_read(project, indent):
    text = SCORES.to_json(orient="records", indent=indent, date_format="iso", double_precision=15)
    write(project.folder / "scores" / "a.json", text)
    assert (figures(project.label(ROWS).run()), project.rejected()) == (figures_of(ROWS), [])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.text('[]{}",\\\né'), min_size=1, max_size=6), st.integers(3, 60))
def test_an_array_that_is_written_again_with_more_objects_gives_the_new_ones(tmp_path_factory, texts, block):
    path = tmp_path_factory.mktemp("array") / "a.json"
    rows, reader = [{"id": n, "x": {"y": [text]}} for n, text in enumerate(texts)], Reader(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block)
        for count in range(len(rows)):
            write(path, json.dumps(rows[: count + 1], indent=1, ensure_ascii=False))
            assert reader.rows() == [rows[count]]


def test_items_of_an_array_that_are_no_objects_are_set_aside(tmp_path):
    [batch, _] = Reader(write(tmp_path / "a.json", '[{"id": 1}, 7, [2], {"id": }, {"id": 3}]')).batches()
    assert (batch.rows["id"].to_pylist(), batch.malformed) == ([1, 3], ["7", "[2]", '{"id": }'])


def test_a_decimal_comma_holds_for_the_lines_that_are_added_later(tmp_path):
    reader, text = Reader(tmp_path), "id;x\n1;2,5\n"
    for more, expected in (("", 2.5), ("2;1,234\n", 1.234)):
        write(tmp_path / "a.csv", text + more)
        assert [row["x"] for row in reader.rows(numbers=["x"])] == [expected]
