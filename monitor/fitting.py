"""From a model and a reference to an engine and a series. Monitors that have both alike share them."""

import hashlib
import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from monitor.contracts import ModelLoader
from monitor.core.attribution import Attributor
from monitor.core.binding import bind
from monitor.core.errors import InputError
from monitor.core.explained import UNEXPLAINED, Baseline
from monitor.core.inputs import Feature, Inputs, encode, require_columns, require_types
from monitor.core.jit import usable_cores
from monitor.core.labels import Labels
from monitor.core.model import Model
from monitor.core.rows import ID, LABEL, TIME, Rows, logged_predictions, lowest
from monitor.core.series import Series, fit_profile, sample_size
from monitor.core.summary import summarise
from monitor.core.times import NO_TIME
from monitor.core.values import distinct, match_names
from monitor.core.window import MIN_ROWS, Window
from monitor.core.windowing import DAY, from_key
from monitor.job import SAMPLED_ROWS, Job
from monitor.joining import rows_of
from monitor.registry import model_context
from monitor.scoring import Engine
from monitor.settings import MonitorSettings
from monitor.store.series import Sample

REFERENCE_WINDOWS = 60
# The settings that give a series' figures their meaning.
DEFINING = {"task", "loss", "quantile", "power", "positive_label", "classes", "feature_groups"}
DEFINING |= {"background_rows", "threshold"}

log = logging.getLogger(__name__)
_held: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Fit:
    engine: Engine
    labels: Labels
    fingerprint: str  # of settings and reference; the model is told by its outputs
    reference: pa.Table
    settings: MonitorSettings
    group_columns: Sequence[str]
    fidelity: float | None
    loaded: Model | None  # held, so that other monitors find it among the shared ones

    @property
    def baseline(self) -> Baseline:
        return replace(self.engine.attributor.baseline, surrogate=bool(self.engine.logged))

    def is_model_of(self, series: Series) -> bool:
        """A model is known by its answers, which works for endpoints and for files saved again."""
        ours, theirs = self.baseline.background, series.baseline.background
        return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-6, 1e-4 * ours.std())

    @cached_property
    def fresh_series(self) -> tuple[Series, Sample]:
        """Explains the whole reference, so it is asked for only when no stored series fits."""
        attributor, table = self.engine.attributor, self.reference
        chosen = _some(len(table), 2 * SAMPLED_ROWS if attributor.route == "sampling" else len(table))
        explained = self.engine.explain(table, chosen, usable_cores())
        rows = rows_of(table, explained, attributor.features, self.labels, self.settings.columns)
        rows = replace(rows, logged=None)  # An earlier model may have served them.
        card = {
            "description": attributor.model.description,
            "route": attributor.route,
            "why_sampled": attributor.why_sampled if attributor.route == "sampling" else None,
            "fidelity": self.fidelity,
            "reference_rows": len(table),
        }
        names = [*attributor.names, *([UNEXPLAINED] if self.engine.logged else [])]
        profile, owner = fit_profile(rows, self.baseline), attributor.feature_of_column
        series = Series(attributor.features, names, owner, self.labels, self.baseline, profile, card)
        kept = np.flatnonzero(rows.has_shap)
        kept = kept[_some(len(kept), sample_size(series))]
        return replace(series, reference=self._windows(rows, series)), (kept, explained[kept])

    def _windows(self, rows: Rows, series: Series) -> list[Window]:
        """The reference by its own times, so that it shows how windows differ; else in equal parts."""
        windowing, timed = self.settings.windowing, rows.time != NO_TIME
        keys = np.full(len(rows), -1)
        keys[timed] = windowing.keys(rows.time[timed])
        starts, sizes = np.unique(keys[timed], return_counts=True)
        if np.count_nonzero(sizes >= MIN_ROWS) < 6:
            parts = int(np.clip(len(rows) // 100, 1, 14))
            step = int(min(windowing.size, DAY).total_seconds())
            keys = np.random.default_rng(0).permutation(len(rows)) % parts * step
            starts, sizes = np.unique(keys, return_counts=True)
        windows = []
        for key in starts[sizes >= MIN_ROWS][-REFERENCE_WINDOWS:]:
            start, own = from_key(int(key)), rows[keys == key]
            span = start, windowing.end_of(start)
            windows.append(summarise(own, series, *span, self.settings.threshold, self.group_columns))
        return windows


def load_model(loader: ModelLoader, revision: str, job: Job) -> Model:
    load = partial(loader.load, model_context(job.settings.task))
    if not revision:  # Nothing would tell when a shared copy went out of date.
        return load()
    return _shared((type(loader), loader.model_dump_json(), revision, job.settings.task), load)


def _shared(key: Hashable, make: Callable[[], Item]) -> Item:
    """What any monitor holds under this key, or else a new one. Two may make it at once."""
    found = _held.get(key)
    if found is None:
        found = _held[key] = make()
    return found


def features_of(model: Model | None, table: pa.Table, job: Job, where: str) -> list[Feature]:
    """The input columns, checked against `table`."""
    settings = job.settings
    spare = {*settings.columns.reserved, ID, TIME, LABEL}
    offered = settings.features or [name for name in table.column_names if name not in spare]
    if not offered and (model is None or model.names is None):
        raise InputError(f"{where} has no feature columns.")
    if model is None:  # A stand-in that knows nothing, so that all is inferred.
        model = Model("identity", lambda inputs: inputs.matrix)
    features = model.features(table, offered, settings.categories, where)
    table = table.rename_columns(match_names(table.column_names, [f.name for f in features]))
    require_types(encode(features, table), table, where)
    return features


def fit(job: Job, model: Model | None, reference: pa.Table, where: str) -> Fit:
    settings = job.settings
    features = features_of(model, reference, job, where)
    names = [feature.name for feature in features]
    reference = reference.rename_columns(match_names(reference.column_names, names))
    inputs = encode(features, reference)
    digest = hashlib.sha256(settings.model_dump_json(include=DEFINING).encode())
    digest.update(repr(names).encode() + np.nan_to_num(inputs.matrix, nan=0.5).astype("<f4").tobytes())
    fingerprint = digest.hexdigest()
    make = partial(_fit, job, model, reference, inputs, fingerprint, where)
    if model is None:
        return make()
    digest.update(repr([reference[LABEL].to_pylist(), settings.columns, job.group_columns]).encode())
    digest.update(np.asarray(reference[TIME]).tobytes())
    return _shared((id(model), digest.digest(), settings.windowing, settings.memory_mib), make)


def _fit(
    job: Job, loaded: Model | None, reference: pa.Table, inputs: Inputs, fingerprint: str, where: str
) -> Fit:
    settings, model, fidelity = job.settings, loaded, None
    logged = tuple(settings.columns.predictions) if model is None else ()
    if model is None:
        model, fidelity = _surrogate(job, reference, inputs, where)
    background = _background(model, inputs, settings.background_rows)
    options = settings.model_dump(include=DEFINING - {"feature_groups", "background_rows", "threshold"})
    turned, loss, labels = bind(model, background, labels_seen=distinct(reference[LABEL])[0], **options)
    # A surrogate follows the logged score, which speaks of the positive class already.
    model = turned if loaded else model
    label, unknown = labels.encode(reference[LABEL])
    if unknown.sum() > np.count_nonzero(~np.isnan(label)):
        raise labels.refusal(reference[LABEL], where)
    attributor = Attributor(model, background, loss, settings.feature_groups, settings.memory_mib << 20)
    if attributor.route == "sampling":
        log.warning("%s: shares are sampled, not exact, because %s.", job.name, attributor.why_sampled)
    engine = Engine(attributor, logged)
    return Fit(engine, labels, fingerprint, reference, settings, job.group_columns, fidelity, loaded)


def _surrogate(job: Job, reference: pa.Table, inputs: Inputs, where: str) -> tuple[Model, float]:
    from monitor.surrogate import fit_surrogate  # scikit-learn is slow to import.

    settings, logged = job.settings, job.settings.columns.predictions
    require_columns(reference.column_names, logged, where)
    outputs = len(settings.classes or logged) if settings.task == "multiclass" else 1
    if settings.task == "multiclass" and outputs < 3:
        raise InputError("List each class's column under columns.prediction, or set `classes`.")
    model, fidelity = fit_surrogate(inputs, logged_predictions(reference, logged, outputs), settings.task)
    log.info("%s: the surrogate's fidelity is R2 = %.3f", job.name, fidelity)
    return model, fidelity


def _background(model: Model, inputs: Inputs, rows: int) -> Inputs:
    """A seeded sample of the reference, without any rows that the model cannot score."""
    sample = inputs[_some(len(inputs), rows)]
    complete = np.isfinite(sample.known()).all(axis=1)
    try:
        return sample[np.isfinite(model.output(sample)).all(axis=1)]
    except ValueError:
        if complete.all() or not complete.any():
            raise
        return sample[complete]


def _some(count: int, wanted: int) -> np.ndarray:
    return lowest(np.random.default_rng(0).random(count), wanted)
