"""Whatever befalls a log's files between polls, the history is that of the finished files, read once."""

import os
import random
import shutil

import pandas as pd
import pytest

from monitor_plugins.sources import lines
from tests.sources.logs import compress, figures, figures_of, touch, write
from tests.world import Project, same_history, stream

FILES = 3


class Logger:
    """Writes some rows to `log.csv` or the like, in pieces of any size, and rotates it when it is full."""

    def __init__(self, folder, rows, ending, rng):
        self.folder, self.name, self.rng, self.size = folder, f"log.{ending}", rng, 0
        share = -(-len(rows) // FILES)
        self.left = [self._text(rows[start : start + share], ending) for start in range(0, len(rows), share)]
        self.rotated = []  # the newest first

    def _text(self, rows, ending):
        if ending == "csv":
            text = rows.to_csv(index=False, lineterminator=self.rng.choice(["\n", "\r\n"]))
        else:
            text = rows.to_json(
                orient="records", lines=ending == "jsonl", date_format="iso", double_precision=15
            )
        return self.rng.choice([text, text.rstrip()]).encode()

    def grow(self):
        if self.size == len(self.left[0]):
            self._rotate()
        text = self.left[0]
        # Any byte; but most harm lies just before a line's end, where a cut line still has all its cells.
        cut = self.rng.randint(self.size + 1, len(text) * 3 // 2)
        near = text.find(b"\n", cut) - self.rng.randint(0, 4)
        self.size = min(self.rng.choice([cut, max(near, cut), max(near, cut)]), len(text))
        write(self.folder / self.name, text[: self.size])

    def _rotate(self):
        for number, path in reversed(list(enumerate(self.rotated))):
            packed = ".gz" * (path.suffix == ".gz")
            self.rotated[number] = path.rename(self.folder / f"{self.name}.{number + 2}{packed}")
        self.rotated.insert(0, self.folder / f"{self.name}.1")
        self.rng.choice([os.rename, shutil.copy2])(self.folder / self.name, self.rotated[0])
        self.left, self.size = self.left[1:], 0

    def disturb(self):
        if not self.rotated:
            return
        number = self.rng.randrange(len(self.rotated))
        path = self.rotated[number]
        packs = path.suffix != ".gz" and self.rng.random() < 0.6
        self.rotated[number] = compress(path) if packs else touch(path)

    @property
    def finished(self):
        return len(self.left) == 1 and self.size == len(self.left[0])


def logged(rng, with_ids):
    """Predictions and labels as they are written, and the rows that they come to. Short ids are the
    beginnings of longer ones, and stand last, so that a cut line names another row."""
    rows = stream(3, 40, seed=rng.randrange(100)).assign(id=range(1, 121))
    rows["note"] = 'a,\n"é"'
    scores = rows[[*rows.columns.drop(["day", "id"]), "id"]]
    if not with_ids:  # With dates alone, only its place tells one row from another.
        return scores.drop(columns="id").assign(timestamp=rows["timestamp"].dt.floor("D")), None, rows
    wrong = rows.sample(40, random_state=1).assign(label=lambda frame: 1 - frame["label"])
    labels = pd.concat([wrong, rows.sample(frac=1, random_state=2)])[["label", "id"]]
    return scores.drop(columns="label"), labels, rows


@pytest.mark.parametrize("seed", range(int(os.environ.get("ANY_ORDER_SEEDS", 9))))
def test_the_history_is_that_of_the_finished_files(tmp_path, monkeypatch, seed):
    rng, with_ids = random.Random(seed), seed % 3 > 0
    monkeypatch.setattr(lines, "BLOCK_BYTES", rng.choice([700, 1 << 20]))
    scores, labels, rows = logged(rng, with_ids)
    settings = {"labels": {"type": "file", "path": "labels"} if with_ids else None, "checks": []}
    settings["columns"] = {"prediction": "score", "id": "id" if with_ids else None}
    project, once = Project(tmp_path / "live", **settings), Project(tmp_path / "once", **settings)
    streams = {"scores": scores} | ({"labels": labels} if with_ids else {})
    endings = ["csv", "csv", "csv", "jsonl", "json"]
    loggers = [
        Logger(project.folder / name, part, rng.choice(endings), rng) for name, part in streams.items()
    ]
    for logger in loggers:
        for number, text in enumerate(logger.left):
            write(once.folder / logger.folder.name / f"{number}{logger.name}", text)

    with project.daemon() as daemon:
        while unfinished := [logger for logger in loggers if not logger.finished]:
            rng.choice(unfinished).grow()
            if rng.random() < 0.75:
                daemon.run_once()
                assert daemon.errors == {}
                # Only now, since the order of files that were never read can be told by their dates alone.
                rng.choice(loggers).disturb()
                if rng.random() < 0.1:
                    daemon.rebuild(daemon.jobs["risk"], reread=True)
        daemon.run_once()

    assert figures(project) == figures_of(rows)
    assert same_history(project.history(), once.run().history())
    status = project.status()
    assert (status.rows, status.duplicates, status.early_labels) == (len(rows), 0, 0)
    assert (status.rejected, project.rejected()) == ({}, [])
