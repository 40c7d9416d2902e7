"""Writes the archives that `test_released_stores.py` opens. Run it once, in a checkout of a release:

    python -m tests.released.write_store tests/released/0.1.0

Each archive is a project folder with its store, and `expected.json`: what that release said of it.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from tests.services import Postgres, Receiver, command, program
from tests.world import Project, during, model, stream

PER_DAY, DAYS, LABELLED_DAYS, SECOND_VERSION = 80, 40, 38, 6


def faults(rows):
    """`age` breaks and is accepted; `debt` breaks for good; `noise`, which the model ignores, goes blank."""
    rows = during(16, 99, "age", lambda age: age * 0 + 79)(rows)
    rows = during(33, 99, "debt", lambda debt: -debt)(rows)
    return during(28, 99, "noise", lambda noise: noise * np.nan)(rows)


def logged(first_day, days):
    version, depth = ("v1", 3) if first_day < SECOND_VERSION else ("v2", 2)
    rows = stream(days, PER_DAY, first_day=first_day, task="regression", fault=faults, depth=depth)
    return rows.assign(version=version)


def fill(project, pager):
    for version, depth in (("v1", 3), ("v2", 2)):
        model("regression", depth).save_model(project.folder / f"{version}.json")
    (project.folder / "model.json").unlink()
    project.configure(
        model={"type": "xgboost", "path": "{version}.json"},
        columns={"prediction": "score", "version": "version"},
        checks=["loss_attribution", "data_quality"],
        top={"notify": [{"type": "webhook", "name": "pager", "url": pager.url}]},
    )

    def run(*answer):
        for path in project.folder.rglob("*.parquet"):  # Whole seconds, which any archive keeps.
            os.utime(path, (int(path.stat().st_mtime),) * 2)
        project.run()
        if answer:
            newest = project.incidents(answer[0])[-1]["id"]
            command(answer[1], newest, *answer[2:], cwd=project.folder, check=True)
            project.run()

    project.log(logged(0, SECOND_VERSION)).log(late := logged(SECOND_VERSION, 16), labels=False)
    run()
    project.label(late)
    run("critical", "accept")
    project.log(logged(22, 9))
    run("warning", "silence", "--for", "366d")
    # The page for `debt` reaches the pager, and waits in the outbox for a receiver that is down.
    with Receiver() as down:
        down.answer = lambda body: (503, {})
        chat = {"type": "webhook", "name": "chat", "url": down.url, "min_severity": "critical"}
        project.configure(top={"notify": [*project.top["notify"], chat]})
        project.log(logged(31, LABELLED_DAYS - 31)).log(logged(LABELLED_DAYS, 2), labels=False)
        project.label(logged(DAYS, 1))  # These wait for their predictions.
        run()


def write(archive, database):
    with tempfile.TemporaryDirectory() as scratch, Receiver() as pager:
        project = Project(Path(scratch, "project"), "regression", database)
        fill(project, pager)
        row = str(logged(0, SECOND_VERSION)["id"][0])
        expected = {
            "history": project.history(),
            "incidents": project.incidents(),
            "row": json.loads(command("explain", "risk", row, "--json", cwd=project.folder).stdout),
        }
        (project.folder / "expected.json").write_text(json.dumps(expected))
        for name, first_day in (("unlabelled", LABELLED_DAYS), ("next", DAYS)):
            days = DAYS - LABELLED_DAYS if name == "unlabelled" else 10
            logged(first_day, days).to_parquet(project.folder / f"{name}.parquet")
        if database:
            dump = [program("pg_dump"), "--inserts", "--no-owner", "--no-comments", database]
            (project.folder / "store.sql").write_bytes(subprocess.check_output(dump))
        project.top = {}
        project.configure()
        with tarfile.open(archive, "w:xz") as file:
            for path in sorted(project.folder.iterdir()):
                if not path.name.endswith("-locks"):
                    file.add(path, path.name)


if __name__ == "__main__":
    write(f"{sys.argv[1]}-sqlite.tar.xz", None)
    with closing(Postgres()) as server:
        write(f"{sys.argv[1]}-postgresql.tar.xz", server.new_database())
