"""Keeps a monitor's models loaded, and finds or starts the series that their rows belong to."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from monitor.config.loading import build
from monitor.config.settings import VERSION, MonitorSettings, PluginSettings
from monitor.contracts import ModelLoader, Source
from monitor.core.attribution.attributor import Attributor
from monitor.core.data.inputs import Feature
from monitor.core.errors import InputError, NotApplicable, describe
from monitor.core.model import Model
from monitor.core.stats.series import Series
from monitor.core.stats.window import MIN_ROWS
from monitor.runtime.model_setup import ModelSetup, load_model, same_outputs, set_up
from monitor.runtime.reference import first_windows, read_reference
from monitor.store import chunks, incidents
from monitor.store import series as stored
from monitor.store.monitor_store import MonitorStore

MAX_LOADED_VERSIONS = 4

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    revision: str
    setup: ModelSetup
    series: Series


@dataclass(eq=False)
class Models:
    settings: MonitorSettings
    folder: Path
    loader: ModelLoader | None  # None for a surrogate
    reference: Source | None
    group_columns: Sequence[str]
    last_loaded: Model | None = None
    loaded: dict[str, Loaded] = field(default_factory=dict)  # by version; "" without a version column

    def prepare(self, store: MonitorStore) -> None:
        """Load what can be loaded before any row is read, so that faults in it come first."""
        if not self.settings.columns.version:
            self.serving(store, "")
        elif self.loader and not self.settings.model_per_version:
            self.last_loaded = load_model(self.loader, self.loader.revision(), self.settings.task)

    def serving(self, store: MonitorStore, version: str) -> Loaded | None:
        """The model for a version's new rows. None while there is no reference, nor a row to make one."""
        loader = self.loader_for(version)
        revision = loader.revision() if loader else ""
        current = self.loaded.get(version)
        if current and current.revision == revision and not self._outgrown(store, current.series):
            return current
        model = self.last_loaded = load_model(loader, revision, self.settings.task) if loader else None
        source = None if model is None and self.settings.model_per_version else self.reference
        if source:
            setup, final = self._on_reference(store, source, model), True
        elif found := self._on_first_windows(store, model, version):
            setup, final = found
        else:
            return None
        series = self._series(store, setup, version, final, has_reference=bool(source))
        self.loaded = dict(list(self.loaded.items())[1 - MAX_LOADED_VERSIONS :])
        self.loaded[version] = Loaded(revision, setup, series)
        return self.loaded[version]

    def of_series(self, store: MonitorStore, series: Series) -> Attributor:
        """The model that served a stored series. It stores nothing."""
        current = self.loaded.get(series.version)
        if current and current.series.id == series.id:
            return current.setup.attributor
        attributor = self.beside(store, series, self.loader_for(series.version))
        if not same_outputs(attributor.baseline.background, series.baseline.background):
            raise NotApplicable("This needs the model that served these rows, which has been replaced.")
        return attributor

    def beside(self, store: MonitorStore, series: Series, loader: ModelLoader | None) -> Attributor:
        """Any model, on a stored series' reference."""
        model = load_model(loader, loader.revision(), self.settings.task) if loader else None
        with store.read() as connection:
            reference = stored.reference_rows(connection, series.id)
        return set_up(self.settings, self.group_columns, model, reference, "The reference").attributor

    def loader_for(self, version: str) -> ModelLoader | None:
        template = self.settings.model
        if template is None or not self.settings.model_per_version:
            return self.loader
        # The version comes from the data, so it must not lead out of the models' folder.
        if not re.fullmatch(r"\w[\w.+-]*", version):
            raise InputError(f'The version "{version}" cannot be part of a model\'s name.')
        options = json.loads(json.dumps(template.options).replace(VERSION, version))
        where = f'Monitor "{self.settings.name}", model'
        return build("models", PluginSettings(type=template.type, **options), self.folder, where)

    def _on_reference(self, store: MonitorStore, source: Source, model: Model | None) -> ModelSetup:
        try:
            table = read_reference(store, self.settings, source, _named_features(model))
        except Exception as error:
            # A topic expires, and a folder gets tidied. The monitor has its own copy.
            with store.read() as connection:
                earlier = stored.ids(connection, store.id)
                if not earlier:
                    raise
                table = stored.reference_rows(connection, earlier[0])
            log.warning("%s: using the stored reference. %s", self.settings.name, describe(error))
        return set_up(self.settings, self.group_columns, model, table, "The reference")

    def _on_first_windows(
        self, store: MonitorStore, model: Model | None, version: str
    ) -> tuple[ModelSetup, bool] | None:
        with store.read() as connection:
            final = next(
                (s for s in store.all_series(connection, version=version) if not s.provisional), None
            )
            table = stored.reference_rows(connection, final.id) if final else None
        table, is_final = (table, True) if final else first_windows(store, self.settings, version)
        if table is None or (model is None and len(table) < MIN_ROWS):
            return None
        return set_up(self.settings, self.group_columns, model, table, "The first windows"), is_final

    def _outgrown(self, store: MonitorStore, series: Series) -> bool:
        """A provisional series is made again when it could be final, or its rows have doubled."""
        if not series.provisional:
            return False
        table, final = first_windows(store, self.settings, series.version)
        return final or len(table or ()) >= 2 * series.card.reference_rows

    def _series(
        self, store: MonitorStore, setup: ModelSetup, version: str, final: bool, has_reference: bool
    ) -> Series:
        background = setup.attributor.baseline.background
        with store.read() as connection:
            for series in store.all_series(connection, version=version, fingerprint=setup.fingerprint):
                if same_outputs(background, series.baseline.background) and series.provisional != final:
                    return series
        series, explained = setup.new_series
        # The first windows are in the history already.
        windows = series.reference if has_reference else []
        series = replace(series, version=version, provisional=not final, reference=windows)
        with store.write() as connection:
            earlier = store.all_series(connection, version=version)
            new_id = stored.add(connection, store.id, series, setup.fingerprint, setup.reference, explained)
            for old in (old for old in earlier if old.provisional):  # Its rows are explained again.
                chunks.unexplain(connection, store.id, old.id)
                incidents.move(connection, old.id, new_id)
                stored.remove(connection, old.id)
        if earlier and not earlier[0].provisional:
            log.info("%s: the model, reference or loss changed; starting a new series.", self.settings.name)
        return replace(series, id=new_id)


def _named_features(model: Model | None) -> list[Feature]:
    """What a model alone says of its columns; enough to find a file's header and its numbers."""
    if model is None or model.names is None or model.spell is not str:
        return []
    return [Feature(name, model.levels.get(index, ())) for index, name in enumerate(model.names)]
