"""The client and the example service, against a real monitor."""

import json
import os
import shutil
import sys
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text

from monitor.store.database import Database
from monitor.web import app
from monitor_client import Logger
from tests.services import MONITOR, eventually, free_port, running
from tests.sources.logs import tables_holding
from tests.world import FEATURES, Project, same_history, stream

EXAMPLE = Path(__file__).parents[2] / "examples/churn_service"
READ, PUSH = "r" * 20, "p" * 20


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_logged_rows_give_the_history_of_parquet_whatever_the_monitor_calls_its_columns(tmp_path, task):
    rows, flat = stream(2, 60, task=task), Project(tmp_path / "flat", task)
    columns = flat.monitor["columns"] | {"id": "loan", "ignore": ["ssn"]}
    project = Project(tmp_path / "pushed", task, predictions="push", labels="push", columns=columns)
    project.configure(
        top={"listen": (address := f"127.0.0.1:{free_port()}"), "tokens": {"push": {"risk": PUSH}}}
    )
    scores, times = rows[columns["prediction"]].to_numpy(), rows["timestamp"]
    url = f"http://{address}"
    with project.daemon() as daemon, app.serving(daemon), Logger(url, "risk", PUSH, spool=tmp_path) as log:
        log.label(rows["id"], rows["label"])
        log.prediction(rows["id"][:50], rows[FEATURES][:50], scores[:50], timestamp=times[:50], ssn="078-05")
        for at in range(50, len(rows)):  # As bare lists.
            log.prediction(rows["id"][at], rows.loc[at, FEATURES].tolist(), scores[at], timestamp=times[at])
        assert log.flush(timeout=30)
    assert tables_holding(project, "078-05") == []
    assert same_history(project.run().history(), flat.log(rows).run().history())


@contextmanager
def api_of(project):
    with project.daemon() as daemon:
        yield TestClient(app.create_app(daemon), base_url="http://127.0.0.1:9464")


def test_a_push_token_can_only_push_to_its_own_monitor(project):
    project.configure(labels="push", reference="push")
    monitors = [project.monitor, project.monitor | {"name": "risk2"}]
    with api_of(project.configure(top={"monitors": monitors, "tokens": {"push": {"risk": PUSH}}})) as api:

        def status(method, path, token=PUSH):
            return api.request(
                method, path, json=[], headers={"Authorization": f"Bearer {token}"}
            ).status_code

        assert status("POST", "/api/v1/monitors/risk/labels") == 200
        assert status("POST", "/api/v1/monitors/risk/labels", "wrong") == 401
        writes = ["monitors/risk2/labels", "monitors/risk/reference", "incidents/1/acknowledge"]
        assert {status("POST", f"/api/v1/{path}") for path in writes} == {403}
        assert {status("GET", path) for path in ("/", "/metrics", "/api/v1/monitors/risk/history")} == {403}


def test_a_push_whose_nested_keys_would_make_too_many_cells_is_refused(project):
    rows = [{"id": n, "timestamp": "2024-03-04", "seen": {f"item {n}": 1}} for n in range(5000)]
    with api_of(project.configure(predictions="push")) as api:
        assert api.post("/api/v1/monitors/risk/predictions", json=rows).status_code == 413


def test_a_batch_whose_answer_was_lost_is_stored_once(stored):
    rows = stream(1, 30).to_json(orient="records", date_format="iso")
    with api_of(stored.configure(predictions="push")) as api:
        for key in "aab":
            api.post("/api/v1/monitors/risk/predictions", content=rows, headers={"Idempotency-Key": key})
    assert (stored.run().status().rows, stored.status().duplicates) == (30, 30)


@contextmanager
def load(url):
    """The ids of the predictions that the service has answered with so far."""
    served, done = [], threading.Event()

    def ask():
        with httpx.Client() as client:
            while not done.wait(0.003):
                with suppress(httpx.TransportError):
                    customer = {"months": len(served) % 60, "complaints": len(served) % 7}
                    served.append(client.post(f"{url}/predictions", json=customer).json()["id"])

    (thread := threading.Thread(target=ask)).start()
    try:
        yield served
    finally:
        done.set()
        thread.join()


def test_every_spooled_row_arrives_once_after_the_monitor_and_then_the_service_are_killed(tmp_path):
    folder, address, port = (
        shutil.copytree(EXAMPLE, tmp_path / "example"),
        f"127.0.0.1:{free_port()}",
        free_port(),
    )
    settings = (folder / "monitor.yaml").read_text().replace("every: 5s", "every: 0.2s")
    (folder / "monitor.yaml").write_text(f"{settings}listen: {address}\n")
    variables = {"MONITOR_URL": f"http://{address}", "XDG_STATE_HOME": str(tmp_path / "state")}
    options = {
        "cwd": folder,
        "env": os.environ | variables | {"CHURN_TOKEN": PUSH, "MONITOR_READ_TOKEN": READ},
    }
    url, uvicorn = (
        f"http://127.0.0.1:{port}",
        [sys.executable, "-m", "uvicorn", "service:app", "--no-access-log"],
    )

    def monitor():
        return running(MONITOR, "run", ready=f"http://{address}/healthz", **options)

    def service():
        return running(*uvicorn, "--port", port, ready=url, **options)

    def spooled():
        lines = [
            line for path in tmp_path.rglob("*.predictions") for line in path.read_text().split("\n")[:-1]
        ]
        return {json.loads(line)["id"] for line in lines}

    def column(query):
        with closing(Database(f"sqlite:///{folder}/monitor.db")) as db, db.read() as connection:
            return list(connection.scalars(text(query)))

    with ExitStack() as stack:
        first_monitor, first_service = stack.enter_context(monitor()), stack.enter_context(service())
        served = stack.enter_context(load(url))
        eventually(lambda: column("SELECT 1 FROM push_keys"))
        first_monitor.kill()
        in_outage = len(served) + 200
        eventually(lambda: len(served) > in_outage and served[in_outage] in spooled())
        first_service.kill()
    # The spool is written in order, so all that was served before its newest row must arrive.
    on_disk = spooled()
    wanted = on_disk | set(served[: max(at for at, one in enumerate(served) if one in on_disk)])

    with monitor(), service() as second_service:
        last = httpx.post(f"{url}/predictions", json={"months": 3, "complaints": 1}).json()["id"]
        second_service.terminate()
        eventually(
            lambda: not any(tmp_path.rglob("*.predictions")) and last in column("SELECT id FROM row_ids")
        )
    assert sorted(column("SELECT id FROM row_ids")) == sorted([*wanted, last])
    assert (column("SELECT rows FROM monitors"), column("SELECT duplicates FROM monitors")) == (
        [len(wanted) + 1],
        [0],
    )
