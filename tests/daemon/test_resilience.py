"""The real command, as a process: crashes, outages, signals and a second daemon."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from functools import partial

import httpx
import sqlalchemy as sa
from distributed import Client, LocalCluster

from monitor.pipeline import explain
from monitor.pipeline.rebuild import rebuild
from monitor.store.monitor_store import MonitorStore
from tests.services import Postgres, eventually, running, serving
from tests.world import Project, during, same_history, stream, swapped

ROWS = stream(40, 300, fault=during(30, 99, "plan", swapped))


def labelled(project):
    return sum(entry["labelled"] for entry in project.history())


def essence(project):
    return [incident | {"id": 0} for incident in project.incidents()]


def test_thirty_kills_leave_the_history_incidents_and_messages_of_a_calm_run(
    tmp_path, new_database, receiver
):
    calm, rough = Project(tmp_path / "calm"), Project(tmp_path / "rough", database=new_database())
    rough.configure(top={"notify": [{"type": "webhook", "url": receiver.url}]})
    # Forked from a process that has its imports done, so that each kill lands in real work.
    script = """
import os, random, signal, sys, time
import xgboost, monitor.daemon, monitor.cli, scipy.interpolate, alembic.command
for line in sys.stdin:
    if not (child := os.fork()):
        sys.argv = ["monitor", "run", "--once"]
        monitor.cli.main()
    time.sleep(float(line))
    os.kill(child, signal.SIGKILL)
    print(os.waitpid(child, 0)[1], flush=True)
"""
    rng = random.Random(0)
    killed = 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    for _, day in ROWS.groupby("day"):
        calm.log(day)
        rough.log(day)
    calm.run()
    with running(sys.executable, "-c", script, cwd=rough.folder, **pipes) as killer:
        pause, states = 0.1, set()
        while killed < 30:
            print(pause * rng.uniform(0.5, 1.2), file=killer.stdin, flush=True)
            if int(killer.stdout.readline()) == signal.SIGKILL:
                killed += 1
            else:  # It finished first: have it do everything again, and kill it sooner.
                pause /= 2
                with rough.daemon() as daemon:
                    daemon.catch_up(daemon.jobs["risk"], first=partial(start_over, daemon))
            state = progress(rough)
            pause *= 1.3 if state in states else 0.95
            states.add(state)
    assert len(states) > 5, "the kills did not land in different places"
    assert same_history(rough.run().history(), calm.history())
    assert essence(rough) == essence(calm)
    assert len({body["id"] for body in receiver.bodies}) == len(calm.incidents("critical", "warning")) == 1


def start_over(daemon, db):
    job = daemon.jobs["risk"]
    rebuild(MonitorStore.open(db, job.settings), job.models, reread=True)
    daemon.stopping.set()


def progress(project):
    tables = ("chunks", "blobs", "cursors", "windows", "verdicts", "incidents", "outbox")
    try:
        return project.query(
            lambda c, _: tuple(c.scalar(sa.text(f"SELECT count(*) FROM {t}")) for t in tables)
        )
    except sa.exc.SQLAlchemyError:  # Killed before it had migrated.
        return ()


def test_sigterm_stops_cleanly_and_sighup_takes_only_good_settings(project):
    project.log(ROWS[:600])
    with serving(project) as (process, url, log):
        eventually(lambda: 'shapley_monitor_loss{monitor="risk"}' in httpx.get(f"{url}/metrics").text)
        project.configure(windoe="1h")
        process.send_signal(signal.SIGHUP)
        eventually(lambda: "Keeping the old settings" in log())
        project.log(ROWS[600:900]).configure(windoe=None)
        eventually(lambda: labelled(project) == 900)
        project.configure(name="renamed")
        process.send_signal(signal.SIGHUP)
        eventually(lambda: labelled(project) == 900)
        assert 'monitor="risk"' not in httpx.get(f"{url}/metrics").text
        process.terminate()
        assert process.wait(30) == 0
    assert [json.loads(line)["level"] for line in log().splitlines()].count("error") == 1


def test_the_database_going_away_loses_nothing(tmp_path):
    postgres = Postgres()
    try:
        project = Project(tmp_path / "p", database=postgres.new_database()).log(ROWS[:3000])
        with serving(project) as (_, url, log):
            eventually(lambda: project.status() and project.status().rows)
            postgres.stop()
            project.log(ROWS[3000:])
            eventually(lambda: "The store is not available" in log())
            assert httpx.get(f"{url}/readyz").status_code == 503
            assert "shapley_monitor_store_up 0.0" in httpx.get(f"{url}/metrics").text
            postgres.start()
            eventually(lambda: "working again" in log() and project.incidents("critical"))
        assert same_history(project.run().history(), Project(tmp_path / "calm").log(ROWS).run().history())
    finally:
        postgres.close()


def test_a_source_going_away_loses_nothing(project):
    project.log(ROWS[:900])
    with serving(project) as (_, url, log):
        eventually(lambda: project.status() and labelled(project) == 900)
        (project.folder / "scores").rename(project.folder / "away")
        eventually(lambda: 'shapley_monitor_failing{monitor="risk"} 1.0' in httpx.get(f"{url}/metrics").text)
        (project.folder / "away").rename(project.folder / "scores")
        project.log(ROWS[900:1800])
        eventually(lambda: labelled(project) == 1800 and "working again" in log())
    assert (project.status().rows, project.status().duplicates) == (1800, 0)


def test_a_full_disk_loses_nothing(tmp_path, project):
    project.log(ROWS[:300]).run()
    with serving(project) as (process, url, log):
        # No file may grow past this, which to SQLite is a full disk.
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        project.log(ROWS[300:])
        eventually(lambda: "disk" in log())
        assert httpx.get(f"{url}/healthz").is_success
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        eventually(lambda: "working again" in log() and labelled(project) == len(ROWS))
    assert same_history(project.run().history(), Project(tmp_path / "calm").log(ROWS).run().history())


def test_two_daemons_share_a_monitor_and_one_takes_over(tmp_path, postgres, receiver):
    project = Project(tmp_path / "p", database=postgres.new_database())
    project.configure(top={"notify": [{"type": "webhook", "url": receiver.url}]})
    calm = Project(tmp_path / "calm").log(ROWS).run().history()
    with serving(project) as (first, _, first_log), serving(project) as (_, _, second_log):
        for day, rows in ROWS.groupby("day"):
            project.log(rows)
            time.sleep(0.1)
            if day == 25:
                first.kill()
        eventually(lambda: labelled(project) == len(ROWS) and receiver.bodies)
        eventually(lambda: project.history()[-1]["verdicts"] == calm[-1]["verdicts"])
    assert same_history(project.history(), calm)
    assert (len(receiver.bodies), project.status().duplicates) == (1, 0)
    assert '"error"' not in first_log() + second_log()


def test_dask_with_a_worker_killed_midway_gives_the_local_history(tmp_path, project, monkeypatch):
    monkeypatch.setattr(explain, "BATCH_ROWS", 600)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        victims, done = list(client.run(os.getpid).values())[:1], []

        def kill_midway(name, step, rows):
            done.append(rows * (step == "explain"))
            if sum(done) > len(ROWS) / 3 and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        project.configure(top={"executor": {"type": "dask", "address": cluster.scheduler_address}})
        with project.log(ROWS).daemon() as daemon:
            daemon.progress = kill_midway
            daemon.run_once()
    assert (daemon.errors, victims) == ({}, [])
    assert same_history(project.history(), Project(tmp_path / "local").log(ROWS).run().history())
