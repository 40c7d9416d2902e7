import gzip
import io
import zipfile
from zoneinfo import ZoneInfo

import boto3
import fsspec
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import InputError, testing
from monitor.contracts import Request
from monitor.core.data.inputs import Feature
from monitor.core.data.times import NO_TIME, read_times
from monitor.core.data.values import as_numbers
from monitor_plugins.sources import lines
from monitor_plugins.sources.file import Files
from tests.world import Project, aged, same_history, stream

ROWS = stream(2, 40, first_day=10).drop(columns="day")  # From 14 March, so day and month are clear.
ROWS["timestamp"] = ROWS["timestamp"].dt.tz_localize(None)
ROWS["region"] = 'Zürich; "old",\ntown'


def csv(**options):
    return ROWS.to_csv(index=False, **options)


def zipped(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("rows.csv", text)
    return content.getvalue()


SAVED = {
    "plain.csv": csv(),
    "windows.CSV": "\ufeff" + csv(lineterminator="\r\n"),
    "old mac.csv": csv(lineterminator="\r"),
    "tabs.tsv": csv(sep="\t"),
    "german.csv": csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S"),
    "quoted comma.csv": csv(decimal=","),
    "american.csv": csv(date_format="%m/%d/%Y %I:%M:%S %p"),
    "month names.csv": csv(date_format="%d %b %Y %H:%M:%S"),
    "title.csv": "Export of scores,,,\n\n" + csv() + ",,,,,,,,,\n\n",
    "hint.csv": "sep=;\n" + csv(sep=";"),
    "capitals.csv": ROWS.rename(columns=str.upper).to_csv(),
    "all quoted.csv": csv(quoting=1).rstrip(),
    "packed.csv.gz": gzip.compress(csv().encode()),
    "packed.csv.zip": zipped(csv()),
    "lines.jsonl": ROWS.to_json(orient="records", lines=True, date_format="iso", double_precision=15),
    "epoch.ndjson": ROWS.assign(timestamp=ROWS["timestamp"].astype("datetime64[ms]").astype(int)).to_json(
        orient="records", lines=True, double_precision=15
    ),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("clean"), labels=None).log(ROWS).run().history()


def saved(project, name, content):
    path = project.folder / "scores" / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    aged(path)
    return project.configure(labels=None)


class Reader:
    def __init__(self, path, **options):
        self.source, self.cursor = Files(path=str(path), **options), {}

    def batches(self, **request):
        found = list(self.source.read(Request(dict(self.cursor), **{"columns": ["id"]} | request)))
        for batch in found:
            self.cursor |= batch.cursor
        return found

    def rows(self, **request):
        return [row for batch in self.batches(**request) if batch.rows for row in batch.rows.to_pylist()]


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(project, clean, name):
    assert same_history(saved(project, name, SAVED[name]).run().history(), clean)
    assert project.rejected() == []


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_as_the_cause_and_can_be_set(project, clean, encoding):
    saved(project, "rows.csv", csv().encode(encoding)).run(fails="not utf-8 text. Set `encoding`")
    project.configure(predictions={"type": "file", "path": "scores", "encoding": encoding})
    assert same_history(project.run().history(), clean)


def test_ambiguous_dates_are_read_once_the_format_is_set(project):
    saved(project, "rows.csv", csv(date_format="%H:%M 0%w/03/%Y")).run(fails="time_format")
    assert project.configure(time_format="%H:%M %d/%m/%Y").run().history()[0]["start"][:10] == "2024-03-04"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"1,234"', "2.5"], [1234, 2.5]),
        (['"1,234"', '"2,5"'], [1.234, 2.5]),
        (['"1.234,5"', "7"], [1234.5, 7]),
    ],
)
def test_thousands_and_decimal_commas(tmp_path, cells, expected):
    (tmp_path / "a.csv").write_text(f"id,x\n1,{cells[0]}\n2,{cells[1]}\n")
    assert [row["x"] for row in Reader(tmp_path).rows(numbers=["x"])] == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'id,x\n1,"1,234"\n', "decimal comma or a thousands separator"),
        ("a.csv", "id,x,x\n1,2,3\n", 'two columns called "x"'),
        ("a.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(20_000)), "distinct keys"),
        ("a.xlsx", "PK", "Set `format`"),
        ("a.parquet", "PAR1 and then nothing", "cut short"),
        ("a.csv", "id\n" + "x" * (17 << 20), "over 16 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_says_why(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    aged(tmp_path / name)
    assert message in Reader(tmp_path).batches(numbers=["x"])[-1].problem


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", "id,x\n1,2\n2\n3,4,5\n4,6\n"), ("a.jsonl", '{"id":1}\n{"id"\n[2]\n{"id":"4"}\n')],
)
def test_broken_lines_are_set_aside(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    batch = Reader(tmp_path).batches()[0]
    assert (batch.rows["id"].to_pylist(), len(batch.malformed)) == (["1", "4"], 2)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, len(csv().encode())), max_size=4), st.integers(200, 3000))
def test_a_file_that_grows_from_any_byte_ends_with_the_same_rows(tmp_path_factory, cuts, block):
    path, content, latest = tmp_path_factory.mktemp("growing") / "a.csv", csv().encode(), {}
    reader = Reader(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block)
        for cut in [*sorted(cuts), len(content)]:
            path.write_bytes(content[:cut])
            aged(path)
            latest |= {row["id"]: row for row in reader.rows(columns=list(ROWS.columns))}
    assert list(latest.values()) == pd.read_csv(path, dtype=str).to_dict("records")


def test_an_edit_in_the_middle_is_seen_and_a_rotated_log_is_no_news(tmp_path):
    reader, path = Reader(tmp_path), tmp_path / "labels.csv"
    path.write_text("id,label\n1,0\n2,0\n")
    reader.rows()
    path.write_text("id,label\n1,1\n2,0\n3,0\n")
    assert [row["label"] for row in reader.rows()] == ["1", "0", "0"]
    path.rename(tmp_path / "labels.1.csv")
    assert reader.batches()[0].reread


def test_a_parquet_file_that_is_being_written_waits(tmp_path):
    content, reader = pd.DataFrame({"id": [1]}).to_parquet(), Reader(tmp_path)
    (tmp_path / "a.parquet").write_bytes(content[:-20])
    (tmp_path / "_SUCCESS").touch()
    assert reader.batches() == []
    (tmp_path / "a.parquet").write_bytes(content)
    assert reader.rows() == [{"id": 1}]


def test_json_times_keep_their_zone(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1, "at": "2024-01-01T09:00:00+09:00"}\n')
    assert Reader(tmp_path).rows()[0]["at"].endswith("+09:00")


@pytest.mark.parametrize("ending", ["parquet", "csv.gz", "jsonl"])
@pytest.mark.parametrize("place", ["disk", "s3"])
def test_conformance_with_partitioned_folders(tmp_path, request, place, ending):
    options = request.getfixturevalue("s3") if place == "s3" else {}
    root = f"s3://logs/{ending}" if options else str(tmp_path)

    def add(rows):
        with fsspec.open(
            f"{root}/day={len(rows)}/part.{ending}", "wb", compression="infer", **options
        ) as file:
            writers = {"parquet": rows.to_parquet, "csv.gz": lambda: rows.to_csv().encode()}
            file.write(writers.get(ending, lambda: rows.to_json(orient="records", lines=True).encode())())

    testing.check_source(Files(path=f"{root}/*/*.{ending}", storage_options=options), add)
    assert {row["day"] for row in Reader(root, storage_options=options).rows(columns=["day"])} == {"10", "20"}


def test_a_monitor_runs_from_s3_and_sees_a_replaced_file(project, s3, clean):
    project.configure(
        labels=None, predictions={"type": "file", "path": "s3://logs/risk/", "storage_options": s3}
    )
    client = boto3.client("s3", endpoint_url=s3["endpoint_url"], region_name="us-east-1")
    for marker in ("risk/", "risk/old/", "risk/older_$folder$"):
        client.put_object(Bucket="logs", Key=marker, Body=b"")
    for rows in (ROWS[:30], ROWS):
        rows.to_parquet("s3://logs/risk/today.parquet", storage_options=s3)
        project.run()
    assert same_history(project.history(), clean)


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-14 09:30",
        "2024-03-14T08:30:00Z",
        "2024-03-14 17:30:00.000+09:00",
        "2024-03-14 08:30:00 UTC",
        "2024/03/14 09:30:00",
        "14.3.2024 9:30",
        "3/14/24 9:30 AM",
        "14-Mar-2024 09:30",
        "Thu, 14 Mar 2024 08:30:00 GMT",
        "Thu Mar 14 08:30:00 UTC 2024",
        "Thu Mar 14 17:30:00 +0900 2024",
        "Thu Mar 14 2024 17:30:00 GMT+0900 (Japan Standard Time)",
        "2024-03-14 10:30 GMT+2",
        "2024-03-14 08:30:00 +0000 UTC",
        "2024-03-14T17:30:00+09:00[Asia/Tokyo]",
        "20240314T083000Z",
        "20240314T093000",
        "March 14, 2024 9:30 am",
        "1710405000",
        1710405000000,
        1710405000.0,
        "45365.3958333",
        20240314093000,
    ],
)
def test_spellings_of_one_time(spelling):
    micros, _ = read_times(pa.array([spelling, None]), ZoneInfo("Europe/Berlin"))
    assert micros.tolist() == [1_710_405_000_000_000, NO_TIME]


@pytest.mark.parametrize("text", ["12:30", "March", "0", "1970-01-01", "2024-13-45", "row 12 of 2024", ""])
def test_what_is_no_time_is_not_made_into_one(text):
    assert read_times(pa.array([text]), ZoneInfo("UTC"))[0].tolist() == [NO_TIME]


def test_one_order_of_day_and_month_holds_for_a_whole_column():
    micros, order = read_times(pa.array(["01/12/2017", "13/12/2017"]), ZoneInfo("UTC"))
    assert (order, micros[1] - micros[0]) == ("day", 12 * 86_400_000_000)
    assert read_times(pa.array(["01/12/2017"]), ZoneInfo("UTC"), order=order)[0][0] == micros[0]
    with pytest.raises(InputError, match="different orders"):
        read_times(pa.array(["12/13/2017", "13/12/2017"]), ZoneInfo("UTC"))


def test_spreadsheet_spellings_of_numbers_and_accents():
    numbers, unreadable = as_numbers(pa.array(["\N{MINUS SIGN}7.5", "(7.5)", "7.5-", " NULL ", "7.5 kg"]))
    assert (numbers[:3].tolist(), unreadable.tolist()) == ([-7.5] * 3, [False] * 4 + [True])
    assert Feature("city", ("Bern", "Zürich")).code("Zu\N{COMBINING DIAERESIS}rich") == 1
