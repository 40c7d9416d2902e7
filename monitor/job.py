"""A monitor at run time: its settings, its plugins, and what it keeps loaded between polls."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Row

from monitor.config import build
from monitor.contracts import Check, ModelLoader, Source
from monitor.core.errors import InputError
from monitor.core.model import Model
from monitor.core.series import Series
from monitor.core.status import Status
from monitor.settings import MonitorSettings, PluginSettings
from monitor.store import monitors
from monitor.store import series as stored_series
from monitor.store.database import Database

if TYPE_CHECKING:
    from monitor.scoring import Scorer

VERSION = "{version}"
# Rows explained per window when the model has to be sampled.
SAMPLED_ROWS = 1000
REMEMBERED_SERIES = 8
# Not left to the settings: if it fires, every other figure is in doubt.
ALWAYS_CHECKED = "model_mismatch"


@dataclass(eq=False)
class Job:
    settings: MonitorSettings
    folder: Path
    sources: dict[str, Source]  # by stream: predictions, labels, reference
    checks: dict[str, Check]
    model: ModelLoader | None
    id: int = 0  # in the store; set by `register`
    reconciled: bool = False  # the stored rows have been held against these settings
    loaded: Model | None = None  # the model that was loaded last
    # By version; "" without a version column.
    scorers: dict[str, "Scorer"] = field(default_factory=dict)
    _series: dict[int, Series] = field(default_factory=dict)

    @classmethod
    def from_settings(cls, settings: MonitorSettings, folder: Path, **ready: Any) -> "Job":
        """`ready` holds plugins, by stream name or `model`, that stand in for the configured ones."""

        def plugin(kind: str, place: str, own: PluginSettings) -> Any:
            return ready.get(place) or build(kind, own, folder, f'Monitor "{settings.name}", {place}')

        streams = {name: getattr(settings, name) for name in ("predictions", "labels", "reference")}
        checks = {ALWAYS_CHECKED: PluginSettings(type=ALWAYS_CHECKED)}
        checks |= {check.name or check.type: check for check in settings.checks}
        for name, challenger in settings.challengers.items():
            plugin("models", f"challenger {name}", challenger)
        return cls(
            settings,
            folder,
            sources={name: plugin("sources", name, own) for name, own in streams.items() if own},
            checks={name: plugin("checks", f"check {name}", own) for name, own in checks.items()},
            model=plugin("models", "model", settings.model) if settings.model else None,
        )

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def group_columns(self) -> list[str]:
        asked = [column for check in self.checks.values() for column in check.group_columns()]
        return list(dict.fromkeys([*self.settings.segments, *asked]))

    @property
    def model_per_version(self) -> bool:
        """Whether each version has a model of its own: a file named after it, or a surrogate."""
        model = self.settings.model
        return bool(self.settings.columns.version) and (not model or VERSION in model.as_text())

    def model_for(self, version: str) -> ModelLoader | None:
        own = self.settings.model
        if own is None or not self.model_per_version:
            return self.model
        # The version comes from the data, so it must not lead out of the models' folder.
        if not re.fullmatch(r"\w[\w.+-]*", version):
            raise InputError(f'The version "{version}" cannot be part of a model\'s name.')
        options = json.loads(json.dumps(own.options).replace(VERSION, version))
        where = f'Monitor "{self.name}", model'
        return build("models", PluginSettings(type=own.type, **options), self.folder, where)

    def row_budget(self, series: Series) -> int | None:
        """The most rows to explain in a window."""
        return self.settings.explain_rows or (SAMPLED_ROWS if series.card["route"] == "sampling" else None)

    def register(self, db: Database) -> Row[Any]:
        """The monitor's row in the store, made if there is none."""
        windowing = str(self.settings.windowing)
        with db.read() as connection:
            row = monitors.find(connection, self.name)
        if row is None or (not row.rows and row.windowing != windowing):
            with db.write() as connection:
                row = monitors.register(connection, self.name, windowing)
        self.id = row.id
        return row

    def status(self, connection: Connection) -> Status:
        return monitors.status(connection, self.id, expects_labels="labels" in self.sources)

    def series(self, connection: Connection, series_id: int) -> Series:
        series = self._series.get(series_id) or stored_series.load(connection, series_id)
        # A new dict, as the web server's threads read it too. Old versions can be read back.
        self._series = dict(list(self._series.items())[1 - REMEMBERED_SERIES :]) | {series_id: series}
        return series
