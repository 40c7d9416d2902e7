"""A monitor at run time: its settings, and the plugins that they name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monitor.config.loading import build
from monitor.config.settings import MonitorSettings, PluginSettings
from monitor.contracts import Check, Source
from monitor.runtime.models import Models

# Not left to the settings: if one of these fires, every other verdict is in doubt.
ALWAYS_CHECKED = ("model_mismatch", "judging")


@dataclass(frozen=True, eq=False)
class Job:
    settings: MonitorSettings
    folder: Path
    sources: dict[str, Source]  # by stream: predictions, labels, reference
    checks: dict[str, Check]
    group_columns: list[str]  # by whose values each window is broken down
    models: Models

    @classmethod
    def from_settings(cls, settings: MonitorSettings, folder: Path, **ready: Any) -> "Job":
        """`ready` holds plugins, by stream name or `model`, that stand in for the configured ones."""

        def plugin(kind: str, place: str, chosen: PluginSettings) -> Any:
            where = f'Monitor "{settings.name}", {place}'
            return ready[place] if place in ready else build(kind, chosen, folder, where)

        streams = {name: getattr(settings, name) for name in ("predictions", "labels", "reference")}
        sources = {name: plugin("sources", name, chosen) for name, chosen in streams.items() if chosen}
        listed = {name: PluginSettings(type=name) for name in ALWAYS_CHECKED}
        listed |= settings.all_checks
        checks = {name: plugin("checks", f"check {name}", chosen) for name, chosen in listed.items()}
        for name, challenger in settings.challengers.items():
            plugin("models", f"challenger {name}", challenger)
        asked = [column for check in checks.values() for column in check.group_columns()]
        groups = list(dict.fromkeys([*settings.segments, *asked]))
        loader = plugin("models", "model", settings.model) if settings.model else None
        models = Models(settings, folder, loader, sources.get("reference"), groups)
        return cls(settings, folder, sources, checks, groups, models)

    @property
    def name(self) -> str:
        return self.settings.name
