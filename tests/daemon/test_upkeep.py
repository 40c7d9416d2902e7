"""`forget` and `backup`."""

import os
import pty
import shutil
import subprocess

import pytest
from sqlalchemy import select

from monitor.store.packing import unpack_table
from monitor.store.tables import metadata
from tests.services import command, program, serving
from tests.world import Project, during, rebuild, rewrite_reference, same_history, stream, swapped

WHO = "zoë.quill@example.org"


def with_customers(rows):
    """The customer has every seventh row, and their name in its id."""
    theirs = rows.index % 7 == 0
    customer = ("c" + (rows.index % 5).astype(str)).where(~theirs, WHO)
    return rows.assign(
        customer=customer, id=rows["id"].astype(str).mask(theirs, "quill-" + rows["id"].astype(str))
    )


ROWS = with_customers(stream(16, fault=during(10, 99, "plan", swapped)))


def contents(project):
    """Every cell of every table, with the compressed ones opened."""

    def opened(cell):
        return (
            str(unpack_table(cell).to_pydict())
            if isinstance(cell, bytes) and cell[:4] == b"\xff" * 4
            else str(cell)
        )

    def dump(connection, _):
        return " ".join(
            opened(cell)
            for table in metadata.sorted_tables
            for row in connection.execute(select(table))
            for cell in row
        )

    return project.query(dump)


def test_a_customer_is_erased_everywhere_and_stays_gone(tmp_path, stored):
    rewrite_reference(stored, lambda rows: rows.assign(customer=[WHO] * 9 + ["c0"] * (len(rows) - 9)))
    future = ROWS[:1].assign(id="quill-future", timestamp=ROWS["timestamp"][0].replace(year=2099))
    undated = ROWS[:1].assign(id="quill-undated", timestamp=None)
    stored.configure(segments=["customer"]).log(ROWS).log(future).log(undated, labels=False).run()
    [page] = stored.incidents("critical")
    assert "quill" in contents(stored)

    result = command("forget", "risk", "--where", f"Customer={WHO}", cwd=stored.folder, input="")
    assert (
        f"This erases {(ROWS['customer'] == WHO).sum():,} rows" in result.stdout
        and " 9 of its copy" in result.stdout
    )
    assert "quill" not in contents(stored)
    assert not any(
        b"quill" in file.read_bytes() for file in stored.folder.glob("monitor.db*") if file.is_file()
    )

    rebuild(stored, reread=True)
    later = with_customers(stream(1, first_day=16, fault=during(10, 99, "plan", swapped)))
    stored.log(later).run()
    assert "quill" not in contents(stored)
    kept = [rows[rows["customer"] != WHO] for rows in (ROWS, later)]
    never = Project(tmp_path / "never").log(kept[0]).log(kept[1]).run()
    assert [e["labelled"] for e in stored.history()] == [e["labelled"] for e in never.history()]
    assert [e["loss"] for e in stored.history()] == pytest.approx([e["loss"] for e in never.history()])
    # The reference has lost nine rows, and is no new one for that.
    assert [(one["id"], one["state"]) for one in stored.incidents("critical")] == [(page["id"], "open")]


def test_on_a_terminal_it_asks_first_and_a_wrong_column_erases_nothing(project):
    project.log(ROWS[:600]).run()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    result = command("forget", "risk", "--where", f"customer={WHO}", cwd=project.folder, stdin=terminal)
    assert (result.returncode, "Go on?" in result.stdout) == (1, True)
    assert (
        'The closest is "customer"'
        in command("forget", "risk", "--where", "costumer=c1", cwd=project.folder).stderr
    )
    assert project.status().rows == 600


def test_a_backup_of_a_live_store_can_be_restored(project):
    history = project.log(ROWS[:1500]).run().history()
    with serving(project):
        command("backup", "copy.db", cwd=project.folder, check=True)
    assert (project.folder / "copy.db").stat().st_mode & 0o777 == 0o600
    assert "exists" in command("backup", "copy.db", cwd=project.folder).stderr
    for file in project.folder.glob("monitor.db*"):
        shutil.rmtree(file) if file.is_dir() else file.unlink()
    (project.folder / "copy.db").rename(project.folder / "monitor.db")
    assert project.history() == history
    assert project.log(ROWS[1500:3000]).run().status().rows == 3000


def test_a_dump_of_postgresql_can_be_restored(tmp_path, postgres):
    old, new = postgres.new_database(), postgres.new_database()
    project = Project(tmp_path, database=old).log(ROWS[:1500]).run()
    history, dump = project.history(), tmp_path / "monitor.dump"
    assert "pg_dump" in command("backup", "copy.db", cwd=project.folder).stderr
    subprocess.run([program("pg_dump"), "--format", "custom", "--file", dump, old], check=True)
    subprocess.run([program("pg_restore"), "--no-owner", "--dbname", new, dump], check=True)
    assert same_history(project.configure(top={"database": new}).history(), history)
    assert project.log(ROWS[1500:3000]).run().status().rows == 3000
