"""Ignored columns and the keys in URLs reach no table and no log."""

import json
import stat

import pytest

from monitor.web.pushing import store_push
from tests.services import command
from tests.sources.logs import csv, figures, figures_of, served, tables_holding, write
from tests.world import rewrite_reference, stream

SSN, KEY = "078-05-1120", "hunter2hunter2"
ROWS = stream(2, 60)
PRIVATE = ROWS.assign(SSN=SSN)
IGNORING = {"labels": None, "columns": {"prediction": "score", "ignore": ["ssn"]}}


def damaged(project):
    untimed = csv(PRIVATE[:1].assign(timestamp=None), header=False)
    write(project.folder / "scores" / "a.csv", csv(PRIVATE) + untimed + f"1,{SSN}\n2,{SSN}\n3,{SSN}")
    write(project.folder / "scores" / "b.jsonl", f'{{"ssn": "{SSN}", "id": \n')
    return project


def test_an_ignored_value_in_a_broken_line_is_kept_nowhere(stored):
    said = command("run", "--once", cwd=damaged(stored.configure(**IGNORING)).folder, check=True).stderr
    assert (figures(stored), stored.status().rejected) == (figures_of(ROWS), {"malformed": 3, "bad_time": 1})
    assert (tables_holding(stored, SSN), SSN in said) == ([], False)


def test_a_file_with_no_header_does_not_have_its_first_row_quoted(project):
    write(project.folder / "scores" / "a.csv", csv(PRIVATE, header=False))
    assert tables_holding(project.configure(**IGNORING).run(fails="has no header"), SSN) == []


@pytest.mark.parametrize("nested", [False, True])
def test_an_ignored_value_that_is_pushed_is_kept_nowhere(project, nested):
    rows = json.loads(PRIVATE.to_json(orient="records", date_format="iso", double_precision=15))
    columns = IGNORING["columns"] | ({"features": "inputs"} if nested else {})
    if nested:
        rewrite_reference(project, lambda reference: reference.assign(inputs="{}"))
        rows = [row | {"inputs": {"ssn": row.pop("SSN")}} for row in rows]
    with project.configure(**IGNORING | {"predictions": "push", "columns": columns}).daemon() as daemon:
        store_push(daemon.jobs["risk"], daemon.db, "predictions", json.dumps(rows).encode(), {})
    assert tables_holding(project, SSN) == []
    assert figures(project.run()) == figures_of(ROWS)


def test_a_column_that_is_ignored_later_leaves_the_store(stored):
    damaged(stored.configure(labels=None)).run()
    assert tables_holding(stored, SSN) == ["rejected_rows", "blobs"]
    assert tables_holding(stored.configure(**IGNORING).run(), SSN) == []
    assert figures(stored) == figures_of(ROWS)


@pytest.fixture
def site(tmp_path):
    with served(tmp_path / "site") as host:
        yield tmp_path / "site", host


@pytest.mark.parametrize(
    "address", ["http://{}/l.csv?sv=2024&sig={}", "http://{}/l.csv?a/{}", "http://ada:{1}@{0}/l.csv"]
)
def test_the_key_in_an_address_is_kept_nowhere_and_may_be_renewed(project, site, address, caplog):
    def run(key, **options):
        source = {"type": "file", "path": address.format(site[1], key)}
        project.configure(predictions=source, labels=None, columns={"id": None}).run(**options)
        assert (tables_holding(project, KEY), KEY in caplog.text) == ([], False)

    run(KEY, fails="The predictions do not exist")
    write(site[0] / "l.csv", "a,b\n1,2\n")
    run(KEY, fails='l.csv has no column "timestamp"')
    write(site[0] / "l.csv", csv(ROWS) + "cut,short\n")
    for key in (KEY, f"{KEY}-renewed"):
        run(key)
    assert (figures(project), project.rejected()[0]["origin"]) == (figures_of(ROWS), "l.csv")


def test_only_its_owner_reads_a_new_sqlite_store(project):
    with project.log(ROWS).daemon() as daemon:
        daemon.run_once()
        modes = {
            path.name: stat.S_IMODE(path.stat().st_mode)
            for path in project.folder.glob("monitor.db*")
            if path.is_file()
        }
    assert modes == dict.fromkeys(["monitor.db", "monitor.db-wal", "monitor.db-shm"], 0o600)
