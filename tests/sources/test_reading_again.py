"""Reading a source again never changes what it said."""

import gzip
import shutil
import zlib
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
import sqlalchemy as sa

from monitor.store import monitors
from monitor_plugins.sources import marks
from tests.sources.logs import compress, csv, figures, figures_of, touch, write
from tests.world import model, rebuild, same_history, stream, table_rows

ROWS = stream(2, 100).assign(id=range(1, 201))
WRONG = ROWS.assign(label=1 - ROWS["label"])


def labels(rows):
    return csv(rows[["label", "id"]])


@pytest.fixture
def labelled(stored):
    """The folder of a monitor's labels. Its predictions are there."""
    stored.configure(labels={"type": "file", "path": "labels"}).log(ROWS, labels=False)
    return stored.folder / "labels"


@pytest.mark.parametrize("predictions_first", [True, False])
def test_a_cut_line_leaves_its_label_with_no_other_row(stored, predictions_first):
    rows = ROWS.assign(label=ROWS["label"].mask(ROWS["id"] == 20, 1).mask(ROWS["id"] == 200, 0))
    if predictions_first:
        stored.log(rows, labels=False)
    for text in (labels(rows)[:-2], labels(rows)):
        write(stored.folder / "labels.csv", text)
        stored.run()
    if not predictions_first:
        stored.log(rows, labels=False).run()
    assert figures(stored) == figures_of(rows)
    assert table_rows(stored, "journal") == 0


def test_a_row_that_a_cut_id_replaced_comes_back_as_its_own_model_explained_it(stored):
    text = csv(ROWS[[*ROWS.columns.drop("id"), "id"]])
    path = write(stored.folder / "scores" / "log.csv", text[: text.rindex("\n", 0, -1) + 1])
    first_day = stored.configure(labels=None).run().history()[:1]
    model(depth=2).save_model(stored.folder / "model.json")
    for content in (text[:-2], text):
        write(path, content)
        stored.run()
    assert same_history(
        [entry for entry in stored.history() if entry["start"] == first_day[0]["start"]], first_day
    )
    assert (stored.status().rows, stored.status().duplicates) == (200, 0)


def test_a_cut_line_is_listed_until_it_is_whole_and_never_counted(project):
    path = write(project.folder / "scores" / "log.csv", csv(ROWS)[:-60])
    project.configure(labels=None).run()
    assert ([row["reason"] for row in project.rejected()], project.status().rejected) == (["unfinished"], {})
    write(path, csv(ROWS)[:-60] + "\n")
    assert [row["reason"] for row in project.run().rejected()] == ["malformed"]


def test_a_cut_line_that_its_writer_removes_is_withdrawn(stored, labelled):
    write(labelled / "a.csv", labels(ROWS) + labels(WRONG).splitlines()[1])
    stored.run()
    write(labelled / "a.csv", labels(ROWS))
    assert figures(stored.run()) == figures_of(ROWS)


def half_rewritten(path, project):
    text = path.read_text()
    write(path, text[: text.index("\n", 300) + 1])
    project.run()
    write(path, text)


DISTURBANCES = {
    "gzipped": lambda path, project: compress(path),
    "touched": lambda path, project: touch(path),
    "renamed": lambda path, project: touch(path.rename(path.with_name("old.csv"))),
    "copied": lambda path, project: touch(shutil.copy(path, path.with_name("copy.csv"))),
    "copied in part": lambda path, project: write(path.with_name("copy.csv"), path.read_text()[:303]),
    "sorted": lambda path, project: write(path, labels(WRONG[::-1])),
    "saved on Windows": lambda path, project: write(path, path.read_text().replace("\n", "\r\n")),
    "given its last line break": lambda path, project: write(path, labels(WRONG)),
    "seen while it is copied over": half_rewritten,
    "touched and read again": lambda path, project: (touch(path), rebuild(project, reread=True)),
}


@pytest.mark.parametrize("how", DISTURBANCES)
def test_corrections_stand_when_the_file_that_they_mend_is(project, how):
    project.configure(labels={"type": "file", "path": "labels"}).log(ROWS, labels=False)
    monday = write(project.folder / "labels" / "monday.csv", labels(WRONG).rstrip())
    assert figures(project.run()) == figures_of(WRONG)
    write(monday.with_name("corrections.csv"), labels(ROWS).rstrip())
    DISTURBANCES[how](monday, project.run())
    assert figures(project.run()) == figures_of(ROWS)


def test_corrections_of_predictions_stand_too(stored):
    path, unscaled = stored.folder / "scores" / "monday.parquet", ROWS.assign(score=0.5).drop(columns="day")
    write(path, unscaled.to_parquet())
    write(path.with_name("corrections.csv"), csv(ROWS))
    history = stored.configure(labels=None).run().history()
    for content in (path.read_bytes(), unscaled[::-1].to_parquet()):
        write(path, content)
        assert same_history(stored.run().history(), history)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_file_may_take_back_its_own_correction(stored, labelled, ending):
    for rows in (ROWS, WRONG, ROWS, WRONG):
        write(
            labelled / f"a.{ending}", labels(rows) if ending == "csv" else rows[["label", "id"]].to_parquet()
        )
        assert figures(stored.run()) == figures_of(rows)


@pytest.mark.parametrize(
    "rotated", ["log-1.csv", "log.csv.1", "log.csv.1.gz", "log.csv-20270101", "log.csv.gz.1"]
)
def test_with_no_id_a_rotated_log_gives_each_row_once(project, rotated):
    path = write(project.folder / "scores" / "log.csv", csv(ROWS[:90]))
    project.configure(labels=None, columns={"id": None}).run()
    text = csv(ROWS[:120]).encode()
    write(path, csv(ROWS[120:]))
    write(path.with_name(rotated), gzip.compress(text) if "gz" in rotated else text)
    assert figures(project.run()) == figures_of(ROWS)
    rebuild(project, reread=True)
    assert (figures(project), project.status().duplicates) == (figures_of(ROWS), 0)


def test_with_no_id_parquet_files_may_be_renamed_and_compressed(project):
    project.configure(labels=None, columns={"id": None}).log(ROWS).run()
    path = (project.folder / "scores" / "0001.parquet").rename(project.folder / "scores" / "old.parquet")
    project.run()
    compress(path)
    assert figures(project.run()) == figures_of(ROWS)


def test_equal_files_in_two_partitions_are_not_copies(project):
    for site in "ab":
        write(project.folder / "scores" / f"site={site}" / "part.csv", csv(ROWS))
    assert project.configure(labels=None, columns={"id": None}).run().status().rows == 2 * len(ROWS)


def test_a_file_that_is_replaced_at_each_poll_does_not_grow_the_cursor(project, monkeypatch):
    monkeypatch.setattr(marks, "MAX_REPLACED", 2)
    with project.log(ROWS, labels=False).daemon() as daemon:
        for start in range(6):
            write(project.folder / "labels.csv", labels(ROWS[start:]))
            daemon.run_once()
    assert len(project.query(lambda connection, _: monitors.cursor(connection, 1, "labels"))) == 3


@pytest.mark.parametrize("poll_first", [True, False])
def test_a_text_file_that_the_first_release_read_may_be_rotated(project, poll_first):
    path = write(project.folder / "scores" / "log.csv", text := csv(ROWS[:90]))
    project.configure(labels=None, columns={"id": None}).run()
    old = {"offset": len(text), "checksum": zlib.crc32(text.encode()), "rows": 90, "head": 1}
    old |= {"done": True, "reread": False, "stamp": f"{len(text)} {path.stat().st_mtime} "}
    project.query(lambda connection, _: monitors.move_cursor(connection, 1, "predictions", {"log.csv": old}))
    if poll_first:
        project.run()
    write(path, csv(ROWS[120:]))
    write(path.with_name("log.csv.1"), csv(ROWS[:120]))
    assert (figures(project.run()), project.status().duplicates) == (figures_of(ROWS), 0)


@pytest.fixture
def table(tmp_path, new_database):
    engine = sa.create_engine(new_database() or f"sqlite:///{tmp_path / 'logs.db'}")
    yield engine
    engine.dispose()


def test_a_local_time_as_cursor_loses_nothing_when_the_clocks_go_back(project, table):
    night = pd.date_range(datetime(2024, 11, 3, 4, 30, tzinfo=UTC), periods=len(ROWS), freq="min")
    rows = ROWS.assign(written=night.tz_convert(ZoneInfo("America/New_York")).tz_localize(None))
    source = {"type": "sql", "url": str(table.url), "table": "logs", "cursor": "written", "overlap": "0.001s"}
    with project.configure(predictions=source, labels=None).daemon() as daemon:
        for start in range(0, len(rows), 10):
            rows[start : start + 10].to_sql("logs", table, if_exists="append", index=False)
            daemon.run_once()
    assert (figures(project), project.status().duplicates) == (figures_of(ROWS), 0)
    spans = project.query(lambda connection, _: monitors.cursor(connection, 1, "predictions"))["spans"]
    assert len(spans) <= 9  # The last hour's seven, one of ties, and the one just read.


def test_a_late_commit_does_not_undo_the_corrections_after_it(project, table):
    source = {"type": "sql", "url": str(table.url), "table": "labels", "cursor": "serial"}
    project.configure(labels=source).log(ROWS, labels=False)
    for rows, serial in ((WRONG[1:], 1000), (ROWS[1:], 2000), (ROWS[:1], 1000)):
        rows[["id", "label"]].assign(serial=serial + rows["id"]).to_sql("labels", table, if_exists="append")
        project.run()
    assert figures(project) == figures_of(ROWS)
