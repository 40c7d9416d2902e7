"""Many monitors: shared settings, one page for one break, and monitors that leave or are renamed."""

import json
import signal

import httpx
import pytest

from monitor import InputError
from monitor.config.loading import load_settings
from monitor.store.tables import metadata
from tests.services import command, eventually, serving
from tests.world import FEATURES, during, rewrite_reference, stream, swapped, table_rows

ROWS = stream(22, fault=during(10, 14, "plan", swapped))
BROKEN = ROWS[ROWS["day"] < 14]
DEFAULTS = """
defaults: {task: binary, predictions: {type: file, path: all}, window: 1h, tags: {env: prod}}
include: teams/*.yaml
monitors: [{name: churn, columns: {prediction: score}}]
notify:
  - {type: log, name: by-tag, tags: {team: [risk, fraud], env: prod}}
  - {type: log, name: by-glob, monitors: ["ch*"]}
"""
TEAM = """
defaults: {tags: {team: risk}, columns: {prediction: p}}
monitors:
  - {name: loans, predictions: {path: loans}, columns: {id: loan}, more_checks: [{type: drift, limit: 2}]}
"""


def fleet(folder, team=TEAM):
    (folder / "teams").mkdir()
    (folder / "monitor.yaml").write_text(DEFAULTS)
    if team:
        (folder / "teams" / "risk.yaml").write_text(team)
    return load_settings(folder / "monitor.yaml")


def test_defaults_includes_and_tags(tmp_path):
    settings = fleet(tmp_path)
    churn, loans = settings.monitors
    assert (loans.tags, loans.window, loans.predictions.options) == (
        {"env": "prod", "team": "risk"},
        churn.window,
        {"path": "loans"},
    )
    assert (loans.columns.id, loans.columns.prediction, churn.columns.id) == ("loan", "p", "id")
    assert (list(loans.all_checks), loans.all_checks["drift"].options) == (
        list(churn.all_checks),
        {"limit": 2},
    )
    covered = {
        name: [m.name for m in settings.monitors if one.covers(m)] for name, one in settings.routes.items()
    }
    assert covered == {"by-tag": ["loans"], "by-glob": ["churn"]}


@pytest.mark.parametrize(
    ("team", "words"),
    [
        (None, "matches no file"),
        ("database: sqlite:///other.db", 'risk.yaml: an included file cannot set "database"'),
        (TEAM.replace("{id: loan}", "{di: loan}"), 'In the monitor "loans", unknown key'),
        (TEAM.replace("{team: risk}", "{severity: high}"), "cannot be a tag"),
        (TEAM.replace("risk", "rsik"), "no monitor has the tags"),
    ],
    ids=range(5),
)
def test_a_mistake_in_a_fleets_settings_is_named(tmp_path, team, words):
    with pytest.raises(InputError, match=words):
        fleet(tmp_path, team)


def five(project, receiver, **own):
    monitors = [project.monitor | {"name": f"m{at}", "tags": {"team": "risk"}} | own for at in range(5)]
    return project.configure(top={"monitors": monitors, "notify": [{"type": "webhook", "url": receiver.url}]})


def test_one_break_in_five_models_is_one_page_and_one_ending(project, receiver):
    five(project, receiver, every="0.5s").log(ROWS[ROWS["day"] < 10]).run()
    with serving(project) as (_, url, _):
        project.log(BROKEN[BROKEN["day"] >= 10])
        eventually(lambda: len(httpx.get(f"{url}/api/v1/incidents?severity=critical").json()) == 5)
        [page] = eventually(lambda: receiver.bodies, 120)
        assert 'monitor="m3",team="risk"' in httpx.get(f"{url}/metrics").text
    assert (page["title"], page["labels"]["team"]) == ('[critical] "plan" broke in 5 models', "risk")
    assert sorted(one["monitor"] for one in (page["incident"], *page["others"])) == [
        f"m{at}" for at in range(5)
    ]

    command("accept", page["incident"]["id"], cwd=project.folder, check=True)
    assert len(project.run() and receiver.bodies) == 1  # Four are still broken.
    project.log(ROWS[ROWS["day"] >= 14]).run()
    assert [body["event"] for body in receiver.bodies] == ["opened", "resolved"]


def notifying(project, receiver):
    return (
        project.configure(top={"notify": [{"type": "alertmanager", "url": receiver.url}]}).log(BROKEN).run()
    )


def ended(receiver):
    return [alert for body in receiver.bodies for alert in body if alert["endsAt"] == alert["startsAt"]]


def test_a_monitor_that_leaves_the_settings_has_its_incidents_ended_and_can_be_removed(stored, receiver):
    notifying(stored, receiver)
    other = {"name": "other", "task": "binary", "predictions": "push", "columns": {"prediction": "score"}}
    (stored.folder / "second.yaml").write_text(json.dumps(stored.top | {"monitors": [other]}))
    command("run", "--once", "-c", "second.yaml", cwd=stored.folder, check=True)
    assert ended(receiver) == []  # Another file on the same store does not speak for this one.

    stored.configure(top={"monitors": [other]}).run()
    assert ([one["resolution"] for one in stored.incidents("critical")], len(ended(receiver))) == (
        ["superseded"],
        1,
    )
    assert (
        f"This deletes risk: {len(BROKEN):,} rows"
        in command("remove", "risk", cwd=stored.folder, input="").stdout
    )
    command("remove", "other", "--yes", cwd=stored.folder, check=True)
    assert {name: rows for name in metadata.tables if (rows := table_rows(stored, name))} == {}


def test_a_renamed_monitor_keeps_its_history_and_its_alert(project, receiver):
    history = notifying(project, receiver).history()
    command("rename", "risk", "credit", cwd=project.folder, check=True)
    project.run(fails='renamed to "credit"')
    assert project.configure(name="credit").run().history() == history
    project.log(ROWS[ROWS["day"] >= 14]).run()
    assert len({json.dumps(alert["labels"]) for body in receiver.bodies for alert in body}) == 1
    assert (len(ended(receiver)), len(project.incidents("critical"))) == (1, 1)


def test_sighup_picks_up_a_changed_python_model_and_reference(project):
    code = project.folder / "scoring.py"
    code.write_text("def score(rows): return 1 / (1 + 2.0 ** -rows['debt'])")
    settings = {
        "model": {"type": "python", "callable": "scoring:score"},
        "columns": {},
        "background_rows": 10,
    }
    project.configure(**settings, features=FEATURES[:2], checks=[]).log(stream(1))
    with serving(project) as (process, _, _):
        for count, change in enumerate(
            [
                lambda: None,
                lambda: code.write_text(code.read_text().replace("2.0", "3.0")),
                lambda: rewrite_reference(project, lambda rows: rows[:2000]),
            ]
        ):
            change()
            process.send_signal(signal.SIGHUP)
            eventually(lambda count=count: table_rows(project, "series") == count + 1)


def test_the_version_completion_and_an_incidents_times(project):
    assert command("--version", cwd=project.folder).stdout.startswith("monitor 0.")
    asked = {"_MONITOR_COMPLETE": "complete_bash", "COMP_WORDS": "monitor ren", "COMP_CWORD": "1"}
    assert command(cwd=project.folder, env=asked).stdout == "rename\n"
    [incident] = project.log(ROWS).run().incidents("critical")
    times = "  ".join(incident[key][:16].replace("T", " ") for key in ("detected", "resolved"))
    assert times in command("incidents", cwd=project.folder).stdout
