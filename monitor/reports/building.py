"""Runs section plugins. One that fails leaves a note in its place, and the report goes on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from monitor.config.loading import build
from monitor.config.registry import installed
from monitor.config.settings import DEFAULT_SECTIONS, PluginSettings
from monitor.contracts import Section
from monitor.core.blocks import Block, Text, checked
from monitor.core.charts import without_blanks
from monitor.core.errors import NotApplicable, describe
from monitor.core.presentation.view import View
from monitor.reports.scope import Scope
from monitor.reports.view_loader import Viewer

# A report's charts show this many of its periods, so that the last can be compared with the usual.
PERIODS_SHOWN = 13

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    name: str
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    parts: Sequence[Part]


def section_names() -> list[str]:
    """All that are installed, the default ones first."""
    return list(dict.fromkeys([*DEFAULT_SECTIONS, *installed("sections")]))


def load_sections(wanted: Sequence[Any] | None, folder: Path) -> list[tuple[str, Section]]:
    """From names or settings; by default the default ones. `all` stands for every one installed."""
    chosen = [PluginSettings.model_validate(entry) for entry in wanted or DEFAULT_SECTIONS]
    everything = [PluginSettings(type=name) for name in section_names()]
    expanded = [one for entry in chosen for one in (everything if entry.type == "all" else [entry])]
    return [(entry.type, build("sections", entry, folder, f"section {entry.type}")) for entry in expanded]


def build_part(name: str, section: Section, view: View) -> Part:
    try:
        blocks = without_blanks(checked(list(section.build(view))))
    except NotApplicable as reason:
        blocks = [Text(f"Does not apply. {reason}", note=True)]
    except Exception as error:
        log.warning("The section %s failed: %s", name, describe(error))
        log.debug("The section %s failed", name, exc_info=True)
        blocks = [Text(f"This section failed: {describe(error)}", note=True)]
    return Part(name, section.title, blocks)


def build_report(viewer: Viewer, sections: Sequence[tuple[str, Section]], scope: Scope) -> Report:
    settings = viewer.job.settings
    title = f"Model report: {settings.name}"
    made = f"{datetime.now(settings.timezone):%Y-%m-%d %H:%M %Z}"
    try:
        view = viewer.view(scope, context_of(scope, settings.window))
    except NotApplicable as reason:
        return Report(title, f"Made {made}", [Part("summary", "Summary", [Text(str(reason))])])
    subtitle = f"{view.scope} \N{MIDDLE DOT} made {made}. {view.sampled}".strip()
    return Report(title, subtitle, [build_part(name, section, view) for name, section in sections])


def context_of(scope: Scope, window: timedelta) -> timedelta:
    """How much history is drawn. Dates that someone chose are drawn as they are."""
    return timedelta(0) if any(scope.dates) else max(PERIODS_SHOWN * scope.period, 30 * window)
