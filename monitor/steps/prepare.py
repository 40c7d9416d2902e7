"""Keeps the right model loaded, and finds or starts the series that its rows belong to."""

import logging
from dataclasses import replace

from sqlalchemy import Connection

from monitor import fitting
from monitor.core.errors import describe
from monitor.core.inputs import Feature
from monitor.core.model import Model
from monitor.core.series import Series
from monitor.core.window import MIN_ROWS
from monitor.fitting import Fit
from monitor.job import Job
from monitor.reference import first_windows, read_reference
from monitor.scoring import Scorer
from monitor.store import chunks, incidents
from monitor.store import series as stored
from monitor.store.database import Database

MAX_LOADED_VERSIONS = 4

log = logging.getLogger(__name__)


def prepare(job: Job, db: Database) -> None:
    """Load what can be loaded before any row is read, so that faults in it come first."""
    if not job.settings.columns.version:
        scorer_for(job, db, "")
    elif job.model and not job.model_per_version:
        job.loaded = fitting.load_model(job.model, job.model.revision(), job)


def scorer_for(job: Job, db: Database, version: str) -> Scorer | None:
    """None while there is neither a reference nor a row to make one from."""
    loader = job.model_for(version)
    revision = loader.revision() if loader else ""
    current = job.scorers.get(version)
    if current and current.revision == revision and not _outgrown(job, db, current.series):
        return current
    model = job.loaded = fitting.load_model(loader, revision, job) if loader else None
    if "reference" in job.sources and not (model is None and job.model_per_version):
        fit, final = _fit_reference(job, db, model), True
    elif found := _fit_first_windows(job, db, model, version):
        fit, final = found
    else:
        return None
    job.scorers = dict(list(job.scorers.items())[1 - MAX_LOADED_VERSIONS :])
    job.scorers[version] = Scorer(fit.engine, _series(job, db, fit, version, final), revision, fit)
    return job.scorers[version]


def _fit_reference(job: Job, db: Database, model: Model | None) -> Fit:
    try:
        table = read_reference(job, db, _named_features(model))
    except Exception as error:
        # A topic expires, and a folder gets tidied. The monitor has its own copy.
        with db.read() as connection:
            earlier = stored.ids(connection, job.id)
            if not earlier:
                raise
            table = stored.reference_rows(connection, earlier[0])
        log.warning("%s: using the stored reference. %s", job.name, describe(error))
    return fitting.fit(job, model, table, "The reference")


def _named_features(model: Model | None) -> list[Feature]:
    """What a model alone says of its columns; enough to find a file's header and its numbers."""
    if model is None or model.names is None or model.spell is not str:
        return []
    return [Feature(name, model.levels.get(index, ())) for index, name in enumerate(model.names)]


def _fit_first_windows(job: Job, db: Database, model: Model | None, version: str) -> tuple[Fit, bool] | None:
    with db.read() as connection:
        known = [job.series(connection, id_) for id_ in stored.ids(connection, job.id, version=version)]
        settled = next((series for series in known if not series.provisional), None)
        table = stored.reference_rows(connection, settled.id) if settled else None
    final = table is not None
    if table is None:
        table, final = first_windows(job, db, version)
    if table is None or (model is None and len(table) < MIN_ROWS):
        return None
    fit = fitting.fit(job, model, table, "The first windows")
    return fit, final


def _outgrown(job: Job, db: Database, series: Series) -> bool:
    """A provisional series is made again when it could be final, or its rows have doubled."""
    if not series.provisional:
        return False
    table, final = first_windows(job, db, series.version)
    return final or len(table or ()) >= 2 * series.card["reference_rows"]


def _series(job: Job, db: Database, fit: Fit, version: str, final: bool) -> Series:
    with db.read() as connection:
        for id_ in stored.ids(connection, job.id, version=version, fingerprint=fit.fingerprint):
            series = job.series(connection, id_)
            if fit.is_model_of(series) and series.provisional != final:
                return series
    series, sample = fit.fresh_series
    series = replace(series, version=version, provisional=not final)
    if "reference" not in job.sources or (fit.loaded is None and job.model_per_version):
        series = replace(series, reference=())  # Those windows are in the history already.
    with db.write() as connection:
        earlier = [job.series(connection, i) for i in stored.ids(connection, job.id, version=version)]
        series = replace(
            series, id=stored.add(connection, job.id, series, fit.fingerprint, fit.reference, sample)
        )
        for old in (old for old in earlier if old.provisional):
            replace_series(connection, job.id, old.id, series.id)
    if earlier and not earlier[0].provisional:
        log.info("%s: the model, reference or loss changed; starting a new series.", job.name)
    return series


def replace_series(connection: Connection, monitor: int, old: int, new: int) -> None:
    """Hand one series' rows and incidents to another, which will explain the rows again."""
    chunks.unexplain(connection, monitor, old)
    incidents.move(connection, old, new)
    stored.remove(connection, old)
