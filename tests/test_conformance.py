"""Every built-in plugin passes the kit, and the kit catches plugins that should not."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from monitor import testing
from monitor.config.registry import installed, plugin_class
from monitor.contracts import Batch, Check, Notifier, Source
from monitor.core.data.values import table_of
from monitor.core.incidents import Finding
from tests.services import command, program
from tests.world import during, stream, swapped

OPTIONS = {
    "fairness": {"column": "group"},
    "constraints": {"rules": [{"feature": "size", "direction": "decreasing", "max_share": 0.1}]},
    "row_rules": {"rules": [{"feature": "size", "max": 1}, {"feature": "kind", "values": ["a"]}]},
    "performance": {"min": {"auc": 0.8}},
}
example = cache(testing.example)


@pytest.mark.parametrize("name", installed("checks"))
def test_checks(name):
    for task in ["binary"] if name in OPTIONS else testing.TASKS:
        testing.check_check(plugin_class("checks", name)(**OPTIONS.get(name, {})), example(task))


@pytest.mark.parametrize("name", installed("sections"))
def test_sections(name):
    testing.check_section(
        plugin_class("sections", name)(), [*map(example, testing.TASKS), example(labels=False)]
    )


@pytest.mark.parametrize("name", installed("notifiers"))
def test_notifiers(name):
    def make(url):
        options = {"log": {}, "apprise": {"url": url.replace("http", "json")}}.get(name, {"url": url})
        return plugin_class("notifiers", name)(**options)

    testing.check_notifier(make)


def test_the_kit_catches_broken_plugins():
    class Fickle(Check, frozen=True):
        """Differs each time."""

        def evaluate(self, history):
            return [Finding("k", "info", str(np.random.default_rng().random()), history.windows[0].start)]

    class Zoneless(Check, frozen=True):
        """Has no time zone."""

        def evaluate(self, history):
            return [Finding("k", "info", "text", datetime(2020, 1, 1))]

    class Forgetful(Source, frozen=True):
        """Keeps no cursor."""

        def read(self, request):
            yield Batch(table_of(written[0]), "memory")

    class Careless(Notifier, frozen=True):
        """Ignores the answer."""

        url: str

        def send(self, message):
            import httpx

            httpx.post(self.url, content=message.title)

    written = []
    with pytest.raises(AssertionError, match="not repeatable"):
        testing.check_check(Fickle(), example("binary"))
    with pytest.raises(ValueError, match="time zone"):
        testing.check_check(Zoneless(), example("binary"))
    with pytest.raises(AssertionError, match="doubled"):
        testing.check_source(Forgetful(), written.append)
    with pytest.raises(AssertionError, match="must raise"):
        testing.check_notifier(lambda url: Careless(url=url))


@pytest.mark.parametrize("when", ["rows", "labels", "clock"])
def test_the_kit_catches_a_check_that_fails_only_with_an_open_incident(when):
    class Unprepared(Check, frozen=True):
        """Reads evidence that it never stored."""

        runs_on = when

        def evaluate(self, history):
            summary = history.open["k"].evidence["absent"] if history.open else "text"
            return [Finding("k", "info", summary, datetime(2020, 1, 1, tzinfo=UTC))]

    with pytest.raises(KeyError, match="absent"):
        testing.check_check(Unprepared(), example("binary"))


def test_a_third_party_check_installs_as_its_own_package_and_runs(project, tmp_path):
    source, target = Path(__file__).parent.parent / "examples" / "loss_ceiling", tmp_path / "site"
    uv = os.environ.get("UV") or program("uv")
    subprocess.run(
        [uv, "pip", "install", "-q", "--no-deps", "--python", sys.executable, "--target", target, source],
        check=True,
    )
    options = {"cwd": project.folder, "env": os.environ | {"PYTHONPATH": str(target)}}
    assert "loss_ceiling" in json.loads(command("plugins", "--json", **options).stdout)["checks"]
    project.configure(checks=[{"type": "loss_ceiling", "limit": 0.62}])
    project.log(stream(6, 1000, fault=during(3, 9, "plan", swapped)))
    assert command("run", "--once", **options).returncode == 0
    [incident] = project.incidents()
    assert (incident["check"], incident["onset"][:10]) == ("loss_ceiling", "2024-03-07")
    script = "from loss_ceiling import *; from monitor.testing import *; check_check(LossCeiling(limit=0.5))"
    assert subprocess.run([sys.executable, "-c", script], **options).returncode == 0
