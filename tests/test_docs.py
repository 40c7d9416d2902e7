"""The docs' examples run, their links lead somewhere, and nothing is undocumented."""

import re
from importlib import import_module
from pathlib import Path

import pytest
import typer

from monitor.cli import app
from monitor.config import settings
from monitor.config.loading import load_settings
from monitor.config.registry import KINDS, installed, plugin_class
from monitor.core.stats.metrics import METRICS
from monitor.daemon import Daemon
from monitor.web import api, metrics

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
}
HOMES = {
    "sources": "sources",
    "models": "models",
    "checks": "checks",
    "notifiers": "alerting",
    "sections": "reports",
}


def examples(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", PAGES[page])


def undocumented(names, *pages):
    text = "".join(PAGES[f"docs/{page}.md"] for page in pages)
    return [
        name
        for name in names
        if not re.search(rf"`[^`\n]*(?<![\w-]){re.escape(name)}(?![\w-])[^`\n]*`", text)
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page, "python")), {"__name__": "example"})


@pytest.mark.parametrize(
    "text", [text for page in PAGES for text in examples(page, "yaml")], ids=lambda text: len(text)
)
def test_settings_examples_are_valid(text, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "an example")
    (tmp_path / "monitor.yaml").write_text(text)
    daemon = Daemon(load_settings(tmp_path / "monitor.yaml"))
    daemon.close()
    assert daemon.jobs


def test_every_setting_is_documented():
    shapes = (
        settings.Settings,
        settings.MonitorSettings,
        settings.Columns,
        settings.Tokens,
        settings.Executor,
    )
    assert (
        undocumented(
            {name for shape in shapes for name in shape.model_fields} - {"folder", "file"}, "settings"
        )
        == []
    )
    assert undocumented(settings.ReportSettings.model_fields, "reports") == []
    assert undocumented(settings.NotifySettings.model_fields, "alerting") == []


@pytest.mark.parametrize("kind", KINDS)
def test_every_plugin_and_option_is_documented(kind):
    options = [option for name in installed(kind) for option in plugin_class(kind, name).model_fields]
    assert undocumented([*installed(kind), *options], HOMES[kind]) == []


def test_every_command_metric_and_endpoint_is_documented():
    commands = typer.main.get_command(app).commands
    flags = [
        flag
        for command in commands.values()
        for option in command.params
        for flag in option.opts
        if flag.startswith("--")
    ]
    assert undocumented([*(f"monitor {name}" for name in commands), *flags], "settings") == []
    assert undocumented(metrics.METRICS, "alerting") + undocumented(METRICS, "checks") == []
    assert undocumented([route.path for route in api.router.routes], "api") == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_architecture_names_every_package_and_nothing_that_is_gone():
    named = set(re.findall(r"`(\w+/[\w/.]+)`", PAGES["docs/architecture.md"]))
    assert [path for path in named if not (ROOT / path).exists()] == []
    inits = [
        path for top in ("monitor/*", "plugins", "migrations") for path in ROOT.glob(f"{top}/**/__init__.py")
    ]
    present = [*(path.parent for path in inits), *ROOT.glob("monitor/[a-z]*.py")]
    assert {path.relative_to(ROOT).as_posix() for path in present} - named == set()


def test_the_names_promised_to_plugins_exist():
    rows = re.findall(r"(?m)^\| `(monitor\.[\w.]+)` \|(.*)", PAGES["docs/plugins.md"])
    assert len(rows) == 9
    for module, names in rows:
        assert [
            name for name in re.findall(r"`(\w+)", names) if not hasattr(import_module(module), name)
        ] == []
