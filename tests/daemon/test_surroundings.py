"""Signals, clocks, certificates and servers around the daemon."""

import signal
import ssl
import subprocess
import threading
import tomllib
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import text

from monitor.config.crontab import next_run
from monitor.contracts import DeliveryError, Message
from monitor.store.database import Database
from monitor_plugins.notifiers.webhook import Webhook
from tests.services import MONITOR, eventually, program, running
from tests.world import stream


def test_a_run_that_sigterm_cuts_short_says_so_and_fails(project):
    waiting = project.monitor | {"name": "waiting"}
    project.configure(top={"monitors": [project.monitor, waiting]}).log(stream(1))
    line = [MONITOR, "run", "--once", "--config", project.config]
    with (
        project.daemon() as other,
        other.db.exclusive("monitor waiting"),
        running(*line, stderr=subprocess.PIPE, text=True) as process,
    ):
        eventually(lambda: (status := project.status()) and status.last_success)
        process.send_signal(signal.SIGTERM)
        said = process.communicate(timeout=60)[1]
    assert (process.returncode, "cut short" in said, "Open incidents" in said) == (143, True, False)


@pytest.mark.parametrize("every", [5, 60])
@pytest.mark.parametrize(
    ("line", "night", "runs"),
    [("30 1 * * *", "2024-11-03", 1), ("30 2 * * *", "2024-03-10", 1), ("30 * * * *", "2024-11-03", 6)],
)
def test_a_schedule_runs_as_cron_does_when_the_clocks_change(line, night, runs, every):
    last = start = datetime.fromisoformat(night).replace(hour=4, tzinfo=UTC)
    zone, made = ZoneInfo("America/New_York"), []
    for now in (start + timedelta(minutes=minutes) for minutes in range(15, 380, every)):
        if next_run(line, last.astimezone(zone)) <= now:
            made.append(last := now)
    assert len(made) == runs


def test_postgresql_drops_a_dead_client_and_its_lock_within_minutes(postgres):
    db = Database(postgres.new_database())
    with db.exclusive("a") as locked, locked.read() as connection:
        # The server reads these from the socket.
        names = ("keepalives_idle", "keepalives_interval", "keepalives_count", "user_timeout")
        idle, interval, count, unanswered = (int(connection.scalar(text(f"SHOW tcp_{n}"))) for n in names)
    db.close()
    assert idle + interval * count <= 120
    assert 0 < unanswered <= 120_000


def test_a_private_ca_is_named_as_the_cause_and_its_cure_works(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        hook, message = Webhook(url=f"https://127.0.0.1:{server.server_port}/key"), Message("test", *"abcd")
        with pytest.raises(DeliveryError, match=r"certificate is not trusted \(self.signed.*SSL_CERT_FILE"):
            hook.send(message)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        hook.send(message)
        server.shutdown()


def test_no_extra_brings_a_package_that_writes_over_xgboost():
    lock = tomllib.loads((Path(__file__).parents[2] / "uv.lock").read_text())
    assert {package["name"] for package in lock["package"] if package["name"].startswith("xgboost")} == {
        "xgboost"
    }
