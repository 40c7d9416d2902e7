"""The shipped settings, against real Prometheus and Alertmanager."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from monitor.config.loading import load_settings
from tests.services import command, eventually, free_port, program, running, serving
from tests.world import during, stream, swapped

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
NAME, TOKEN = 'plan "é"\n<b> @channel', "t" * 20
ROWS = stream(24, fault=during(10, 16, "plan", swapped))
QUIET = {"stderr": subprocess.DEVNULL}


def shipped(name):
    return YAML(typ="safe").load(DEPLOY / name)


@contextmanager
def alertmanager(folder, port, receiver):
    settings = shipped("alertmanager/alertmanager.yml")
    settings["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    settings["receivers"][0]["webhook_configs"] = [{"url": receiver.url}]
    (folder / "am.yml").write_text(json.dumps(settings))
    flags = [f"--config.file={folder}/am.yml", f"--storage.path={folder}/am", "--cluster.listen-address="]
    line = [program("prometheus-alertmanager"), *flags, f"--web.listen-address=127.0.0.1:{port}"]
    with running(*line, ready=f"http://127.0.0.1:{port}/-/ready", **QUIET):
        yield


@contextmanager
def prometheus(folder, target, alerts_port):
    settings, rules = shipped("prometheus/prometheus.yml"), (DEPLOY / "prometheus/rules.yml").read_text()
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{alerts_port}"]
    settings["scrape_configs"][0]["static_configs"][0]["targets"] = [target.removeprefix("http://")]
    settings["scrape_configs"][0]["authorization"] = {"credentials": TOKEN}
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    (folder / "rules.yml").write_text(rules.replace("keep_firing_for: 5m", "keep_firing_for: 1s"))
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
    address = f"127.0.0.1:{free_port()}"
    line = [program("prometheus"), *flags, "--rules.alert.resend-delay=1s", f"--web.listen-address={address}"]
    with running(*line, ready=f"http://{address}/-/ready", **QUIET):
        yield lambda query: httpx.get(f"http://{address}/api/v1/query", params={"query": query}).json()[
            "data"
        ]["result"]


def pages(receiver, status):
    alerts = [alert for body in receiver.bodies for alert in body["alerts"] if alert["status"] == status]
    return [alert for alert in alerts if alert["labels"]["severity"] == "critical"]


def test_a_fault_is_scraped_fires_the_rule_reaches_a_receiver_and_resolves(tmp_path, project, receiver):
    project.configure(feature_groups={NAME: ["plan"]}, top={"tokens": {"read": TOKEN}}).log(
        ROWS[ROWS["day"] < 16]
    )
    port = free_port()
    dashboard = json.loads((DEPLOY / "grafana/dashboards/shapley-monitor.json").read_text())
    with (
        serving(project) as (_, url, _),
        alertmanager(tmp_path, port, receiver),
        prometheus(tmp_path, url, port) as ask,
    ):
        [alert] = eventually(lambda: pages(receiver, "firing"))
        assert alert["labels"]["feature"] == NAME
        assert "since 2024-03-14" in alert["annotations"]["summary"]
        [incident] = project.incidents("critical")
        assert float(alert["annotations"]["loss_change"]) == pytest.approx(
            incident["culprits"][0]["loss_change"], 0.01
        )
        assert alert["annotations"]["link"].endswith(f"/incidents/{incident['id']}")
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            query = target["expr"].replace("$monitor", ".*").replace("$__rate_interval", "1m")
            eventually(lambda query=query: ask(query), 20)
        project.log(ROWS[ROWS["day"] >= 16])
        eventually(lambda: pages(receiver, "resolved"))
    assert len(pages(receiver, "firing")) == 1


def test_the_notifier_outlasts_an_alertmanager_that_is_down_and_forgets(tmp_path, project, receiver):
    port = free_port()
    route = {"type": "alertmanager", "url": f"http://127.0.0.1:{port}", "labels": {"team": "risk"}}
    project.configure(feature_groups={NAME: ["plan"]}, top={"notify": [route]}).log(ROWS[ROWS["day"] < 16])
    with serving(project) as (_, url, log):
        eventually(lambda: "Notifier alertmanager failed" in log())
        with alertmanager(tmp_path, port, receiver):
            [alert] = eventually(lambda: pages(receiver, "firing"))
        with alertmanager(tmp_path, port, receiver):
            [again] = eventually(lambda: httpx.get(f"{route['url']}/api/v2/alerts").json())
            project.log(ROWS[ROWS["day"] >= 16])
            [ended] = eventually(lambda: pages(receiver, "resolved"))
    assert alert["labels"] == again["labels"] == ended["labels"]
    assert (alert["labels"]["feature"], alert["labels"]["team"]) == (NAME, "risk")
    assert (alert["annotations"]["onset"][:10], alert["generatorURL"][: len(url)]) == ("2024-03-14", url)


def test_a_silence_holds_a_page_back_from_alertmanager_until_it_is_ended(tmp_path, project, receiver):
    port = free_port()
    [incident] = project.log(ROWS[ROWS["day"] < 16]).run().incidents("critical")
    command("silence", incident["id"], "--for", "4h", cwd=project.folder, check=True)
    notified = {"type": "alertmanager", "url": f"http://127.0.0.1:{port}"}
    project.configure(top={"notify": [notified]})
    silence = f"/api/v1/incidents/{incident['id']}/silence"
    with (
        alertmanager(tmp_path, port, receiver),
        serving(project.configure(top={"tokens": {"write": TOKEN}})) as (_, url, _),
        prometheus(tmp_path, url, port) as ask,
    ):
        # By then the notifier and the rule have each had many turns.
        eventually(lambda: ask("count_over_time(shapley_monitor_incident[1m]) > 6"))
        assert httpx.get(f"{notified['url']}/api/v2/alerts?filter=severity=critical").json() == []
        httpx.post(url + silence, json={"duration": "0s"}, auth=("", TOKEN)).raise_for_status()
        senders = lambda: {"job" in alert["labels"] for alert in pages(receiver, "firing")}  # noqa: E731
        eventually(lambda: senders() == {True, False})


@pytest.mark.parametrize(
    "words",
    [
        "promtool check config --syntax-only prometheus/prometheus.yml",
        "promtool check rules prometheus/rules.yml",
        "promtool test rules prometheus/rules_test.yml",
        "amtool check-config alertmanager/alertmanager.yml",
    ],
)
def test_the_tools_accept_the_settings(words):
    tool, *arguments = words.split()
    result = subprocess.run([program(tool), *arguments], cwd=DEPLOY, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_stack_is_valid_on_loopback_only_and_has_no_fixed_password(monkeypatch):
    line = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    assert subprocess.run(line, cwd=ROOT, capture_output=True).returncode != 0
    for name in re.findall(r"\$\{(\w+)", (ROOT / "docker-compose.yml").read_text()):
        monkeypatch.setenv(name, f"{name}-{TOKEN}")
    services = json.loads(subprocess.run(line, cwd=ROOT, capture_output=True, check=True).stdout)[
        "services"
    ].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [
        volume["source"]
        for service in services
        for volume in service.get("volumes", [])
        if volume["type"] == "bind"
    ]
    assert mounts and all(Path(mount).exists() for mount in mounts)
    assert load_settings(DEPLOY / "monitor.yaml").tokens.write
