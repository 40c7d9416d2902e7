"""The client, against a server that only records what it is sent."""

import json
import os
import subprocess
import sys
import threading
import uuid
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pydantic
import pytest
from scipy import sparse

import monitor_client
from monitor_client import Logger, spool, worker
from tests.services import eventually, program

FRAME = pd.DataFrame({"debt": [0.5, 1.5], "plan": ["pro", "plus"]})
FIRST, SECOND = (
    {"id": 1, "debt": 0.5, "plan": "pro", "score": 0.25},
    {"id": 2, "debt": 1.5, "plan": "plus", "score": 0.75},
)
BARE = {"id": 1, "__features": [0.5, 2.0], "score": 0.25}


@dataclass
class Plain:
    debt: float
    plan: str


class Validated(pydantic.BaseModel):
    debt: float
    plan: str


@pytest.fixture
def logger(receiver, tmp_path):
    """Makes loggers that share a spool, as a service does from one start to the next."""
    made = []

    def make(**options):
        made.append(Logger(receiver.url, "risk", **{"spool": tmp_path} | options))
        return made[-1]

    yield make
    for log in made:
        log.close(timeout=0)


def received(receiver):
    rows = [json.loads(line) for _, body in receiver.requests for line in body.splitlines()]
    return [{name: cell for name, cell in row.items() if "time" not in name} for row in rows]


def ids(receiver):
    return [row["id"] for row in received(receiver)]


def answering(receiver, status):
    receiver.answer = lambda body: (status, {"detail": "the reason"})


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ((1, {"debt": 0.5, "plan": "pro"}, 0.25), [FIRST]),
        ((np.int64(1), {"debt": np.float32(0.5), "plan": np.str_("pro")}, np.float32(0.25)), [FIRST]),
        ((1, FRAME.iloc[0], np.array([0.25])), [FIRST]),
        ((1, FRAME[:1], np.array([[0.75, 0.25]])), [FIRST | {"score": [0.75, 0.25]}]),
        ((1, Plain(0.5, "pro"), 0.25), [FIRST]),
        ((1, Validated(debt=0.5, plan="pro"), 0.25), [FIRST]),
        ((1, namedtuple("Row", "debt plan")(0.5, "pro"), 0.25), [FIRST]),
        ((1, np.array([0.5, 2]), 0.25), [BARE]),
        (([1], pd.DataFrame([[0.5, 2.0]]), [0.25]), [BARE]),
        ((pd.Index([1, 2]), FRAME, pd.Series([0.25, 0.75], [7, 3])), [FIRST, SECOND]),
        ((range(1, 3), FRAME.to_dict("records"), np.array([[0.25], [0.75]])), [FIRST, SECOND]),
        ((np.array([1, 2]), dict(FRAME.items()), (0.25, 0.75)), [FIRST, SECOND]),
        (([1, 2], FRAME.to_records(index=False), [0.25, 0.75]), [FIRST, SECOND]),
        (
            ({"shop": "a", "order": 1}, {"score": 7}, {"p": 0.25}),
            [{"shop": "a", "order": 1, "score": 7, "p": 0.25}],
        ),
        (
            (uuid.UUID(int=1), {"a": pd.NA, "b": pd.NaT, "c": Decimal("0.10"), "d": date(2027, 1, 2)}),
            [{"id": str(uuid.UUID(int=1)), "a": None, "b": None, "c": "0.10", "d": "2027-01-02"}],
        ),
    ],
)
def test_each_form_of_arguments_gives_its_rows(receiver, logger, arguments, rows):
    (log := logger()).prediction(*arguments)
    assert (log.flush(), log.dropped, received(receiver)) == (True, {}, rows)


def test_what_the_caller_changes_after_a_call_is_not_logged(receiver, logger):
    log, named, vector, frame = logger(), {"debt": 0.5, "plan": "pro"}, np.array([0.5, 2]), FRAME.copy()
    for row_id, features, score in ((1, named, 0.25), (1, vector, 0.25), ([1, 2], frame, [0.25, 0.75])):
        log.prediction(row_id, features, score)
    named["debt"] = vector[0] = frame.loc[0, "debt"] = 9
    assert (log.flush(), received(receiver)) == (True, [FIRST, BARE, FIRST, SECOND])


class Uncopyable:
    def __copy__(self):
        raise RuntimeError("078-05-1120")


def test_bad_arguments_are_counted_and_logged_and_stop_no_other_row(receiver, logger, caplog):
    with logger() as log:
        log.prediction([1, 2, 3], FRAME, [0.1, 0.2, 0.3])
        log.prediction(4, Uncopyable())
        log.prediction(5, sparse.eye(1))
        log.prediction(6, {"score": 700}, 0.5)
        log.prediction([7, 8, 9], [{(1, 2): 3}, {"text": "x" * (9 << 20)}, {"debt": 1}])
    assert (ids(receiver), sum(log.dropped.values()), len(log.dropped)) == ([9], 8, 6)
    assert "Dropped 3 rows: the arguments of a batch differ in length." in caplog.text
    assert "078" not in caplog.text


def test_a_server_that_hangs_holds_up_neither_calls_nor_the_spool(receiver, logger, tmp_path):
    asked, released = threading.Event(), threading.Event()
    receiver.answer = lambda body: (asked.set(), released.wait(60)) and (200, {})
    (log := logger()).label(0, 1)
    assert (log.flush(timeout=0.05), asked.wait(30)) == (False, True)
    log.label(1, 1)
    eventually(lambda: any(b'"id":1' in path.read_bytes() for path in tmp_path.rglob("*.labels")))
    released.set()
    assert (log.flush(), ids(receiver)) == (True, [0, 1])


@pytest.mark.parametrize("status", [401, 409, 503, 422])
def test_rows_that_the_monitor_did_not_take_come_after_a_restart(receiver, logger, caplog, status):
    answering(receiver, status)
    (log := logger(token="t" * 20)).label(range(3), [0, 1, 0])
    eventually(lambda: not log.flush(timeout=0.1) and f"HTTP {status}" in caplog.text)
    log.close()
    answering(receiver, 200)
    eventually(logger(token="u" * 20).flush)
    assert (ids(receiver), receiver.requests[0][0]["Authorization"]) == ([0, 1, 2], f"Bearer {'u' * 20}")
    assert "the reason" in caplog.text and "t" * 20 not in caplog.text


def test_a_refused_batch_does_not_stop_the_next(receiver, logger, caplog):
    receiver.answer = lambda body: (422 if b"bad" in body else 200, {})
    (log := logger()).label("bad", 1)
    assert not log.flush()
    log.label("good", 1)
    assert (log.flush(), ids(receiver)) == (False, ["good"])


def test_the_spool_keeps_to_its_bound_and_counts_the_rest(receiver, logger, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "BATCH_BYTES", 1000)
    answering(receiver, 503)
    (log := logger(max_spool_bytes=5000)).label(range(500), [1] * 500)
    log.flush(timeout=0)
    assert 4900 < sum(path.stat().st_size for path in tmp_path.rglob("*.*")) <= 5000
    assert next(tmp_path.iterdir()).stat().st_mode & 0o777 == 0o700
    answering(receiver, 200)
    assert (log.flush(), ids(receiver)) == (True, list(range(500 - log.dropped["the spool is full"])))
    assert max(len(body) for _, body in receiver.requests) <= 1000


def test_the_queue_keeps_to_its_bound(receiver, logger, monkeypatch):
    monkeypatch.setattr(worker, "SPOOL_SECONDS", 60)
    log = logger(max_queued_rows=10)
    for row_id in range(25):
        log.label(row_id, 1)
    assert (log.flush(), ids(receiver), log.dropped) == (True, list(range(10)), {"the queue is full": 15})


def test_a_spool_that_cannot_be_written_is_named_with_the_cure(logger, tmp_path, caplog):
    (tmp_path / "file").touch()
    with logger(spool=tmp_path / "file") as log:
        log.label(1, 1)
    assert (sum(log.dropped.values()), "set `spool`" in caplog.text) == (1, True)


def test_a_line_that_a_killed_process_left_half_written_spoils_no_other(tmp_path):
    (tmp_path / "open.labels").write_bytes(b'{"id":1}\n{"id":')
    (kept := spool.Spool(tmp_path, 1000)).append("labels", [b'{"id":3}\n'])
    assert [batch.read_bytes() for batch in kept.batches("labels")] == [b'{"id":1}\n{"id":3}\n']


@pytest.mark.parametrize("url", ["monitor:9464", "file:///tmp", "http://user:secret@127.0.0.1"])
def test_a_wrong_url_is_refused_at_the_start(url, tmp_path):
    with pytest.raises(ValueError, match="http://host:port"):
        Logger(url, "risk", spool=tmp_path)


@pytest.mark.parametrize(
    ("python", "status"), [("python3.9", 200), (sys.executable, 503)], ids=["3.9", "outage"]
)
def test_forked_workers_log_each_row_once(receiver, logger, tmp_path, python, status):
    answering(receiver, status)
    # With -S, nothing but the standard library can be imported. pyenv needs to be told the version.
    line = [program(python), "-S", Path(__file__).with_name("forking_service.py"), receiver.url, tmp_path]
    only_client = {"PYTHONPATH": str(Path(monitor_client.__file__).parents[1]), "PYENV_VERSION": "3.9"}
    service = subprocess.run(line, env=os.environ | only_client, capture_output=True, text=True, timeout=60)
    assert (service.returncode, "Dropped" in service.stderr, "Error" in service.stderr) == (0, False, False)
    assert bool(receiver.requests) == (status == 200)
    answering(receiver, 200)
    assert logger().flush()
    rows = [f"{worker}-{row}" for worker in range(4) for row in (*range(300), 0, 1)]
    assert Counter(ids(receiver)) == Counter([*rows, "before the fork", "at exit"])
