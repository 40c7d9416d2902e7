"""What a release stored opens whole, and carries on with no page sent twice."""

import json
import subprocess
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from monitor.store import series
from tests.services import command, program
from tests.world import Project

RELEASES = ["0.1.0"]


class Restored(Project):
    def __init__(self, folder, release, database):
        kind = "postgresql" if database else "sqlite"
        with tarfile.open(Path(__file__).with_name(f"{release}-{kind}.tar.xz")) as archive:
            archive.extractall(folder, filter="data")
        if database:
            line = [program("psql"), "-q", "-v", "ON_ERROR_STOP=1", "-f", folder / "store.sql", database]
            subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
        self.folder, self.top, self._files = folder, {"database": database} if database else {}, 100
        [self.monitor] = json.loads(self.config.read_text())["monitors"]
        self.expected = json.loads((folder / "expected.json").read_text())
        for entry in self.expected["history"]:  # A second version no longer warms up.
            entry["notes"] = [
                note for note in entry["notes"] if entry["series"] == 1 or note != "Warming up."
            ]
        self.configure()

    def said(self, *words):
        return json.loads(command(*words, "--json", cwd=self.folder, check=True).stdout)


@pytest.fixture(params=RELEASES)
def old(request, tmp_path, new_database):
    return Restored(tmp_path / "project", request.param, new_database())


def holds(found, expected):
    """Whether `found` has all that `expected` does. Later releases may add fields."""
    if isinstance(expected, dict):
        return all(holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        assert len(found) == len(expected), (found, expected)
        return all(map(holds, found, expected))
    assert found == (pytest.approx(expected) if isinstance(expected, float) else expected)
    return True


def test_it_opens_whole(old):
    assert holds(old.said("history", "risk"), old.expected["history"])
    assert holds(old.said("incidents"), old.expected["incidents"])
    assert holds(old.said("explain", "risk", old.expected["row"]["id"]), old.expected["row"])
    assert (old.status().rows, old.status().early_labels) == (3200, 80)
    command("report", "risk", "--sections", "all", "--out", "all.md", cwd=old.folder, check=True)
    assert "section failed" not in (old.folder / "all.md").read_text()


def test_it_carries_on_and_sends_nothing_twice(old, receiver):
    routes = [{"name": "pager"}, {"name": "chat", "min_severity": "critical"}]
    old.configure(top={"notify": [{"type": "webhook", "url": receiver.url} | route for route in routes]})
    old.run()
    assert holds(old.history(), old.expected["history"])

    late, fresh = (pd.read_parquet(old.folder / f"{name}.parquet") for name in ("unlabelled", "next"))
    # The labels of the first new day are waiting in the store.
    old.label(late).log(fresh, labels=False).label(fresh[fresh["day"] > fresh["day"].min()]).run()

    history, status = old.history(), old.status()
    assert [(entry["rows"], entry["labelled"]) for entry in history] == [(80, 80)] * 50
    assert (status.rows, status.duplicates, status.early_labels) == (4000, 0, 0)
    assert len(old.query(lambda connection, settings: series.ids(connection, status.id))) == 2

    def standing(incidents):
        fields = ("id", "severity", "state", "resolution", "onset", "detected", "silenced_until")
        return [[incident[field] for field in fields] for incident in incidents]

    assert standing(old.incidents("warning", "critical")) == standing(old.expected["incidents"])
    # Only the message that was still in the outbox.
    assert [(body["event"], body["incident"]["id"]) for body in receiver.bodies] == [("opened", 4)]
