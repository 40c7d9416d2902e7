"""Series, with all that is needed to judge their windows once the model itself is gone."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, delete, select

from monitor.core.bins import Bins
from monitor.core.expectation import Expectation
from monitor.core.explained import Baseline, Explained
from monitor.core.inputs import Feature
from monitor.core.labels import Labels
from monitor.core.losses import Loss
from monitor.core.pairs import Pairs
from monitor.core.series import Profile, Series
from monitor.store import tables as t
from monitor.store.packing import pack, pack_table, unpack, unpack_table
from monitor.store.windows import from_plain, to_plain

# Positions in the reference, and those rows' explanations.
Sample = tuple[np.ndarray, Explained]


def add(
    connection: Connection,
    monitor: int,
    series: Series,
    fingerprint: str,
    reference: pa.Table,
    sample: Sample,
) -> int:
    data = {
        "features": [[feature.name, feature.levels] for feature in series.features],
        "feature_of_column": series.feature_of_column,
        "classes": series.labels.classes,
        "baseline": asdict(series.baseline),
        "profile": asdict(series.profile),
        "card": series.card,
        "reference": [to_plain(window) for window in series.reference],
        "provisional": series.provisional,
    }
    values = {"monitor_id": monitor, "version": series.version, "fingerprint": fingerprint}
    values |= {"features": series.names, "data": pack(data), "reference": pack_table(reference)}
    values["reference_explained"] = pack([sample[0], vars(sample[1])])
    return connection.execute(t.series.insert().returning(t.series.c.id), values).scalar_one()


def load(connection: Connection, series: int) -> Series:
    c = t.series.c
    row = connection.execute(select(c.version, c.features, c.data).filter_by(id=series)).one()
    data = unpack(row.data)
    profile, classes = data["profile"], data["classes"]
    parts: dict[str, Any] = {"bins": Bins, "pairs": Pairs, "expectation": Expectation}
    return Series(
        features=[Feature(name, None if own is None else tuple(own)) for name, own in data["features"]],
        names=row.features,
        feature_of_column=data["feature_of_column"],
        labels=Labels(classes and tuple(classes)),
        baseline=Baseline(**data["baseline"] | {"loss": Loss(**data["baseline"]["loss"])}),
        profile=Profile(**profile | {name: kind(**profile[name]) for name, kind in parts.items()}),
        card=data["card"],
        reference=[from_plain(window) for window in data["reference"]],
        provisional=data["provisional"],
        version=row.version,
        id=series,
    )


def reference_rows(connection: Connection, series: int) -> pa.Table:
    query = select(t.series.c.reference).filter_by(id=series)
    return unpack_table(connection.execute(query).scalar_one())


def reference_sample(connection: Connection, series: int) -> Sample:
    query = select(t.series.c.reference_explained).filter_by(id=series)
    positions, explained = unpack(connection.execute(query).scalar_one())
    return positions, Explained(**explained)


def ids(connection: Connection, monitor: int, **filters: str) -> list[int]:
    """The newest first. `filters` are `version` and `fingerprint`."""
    query = select(t.series.c.id).filter_by(monitor_id=monitor, **filters)
    return list(connection.scalars(query.order_by(t.series.c.id.desc())))


def remove(connection: Connection, series: int) -> None:
    connection.execute(delete(t.series).filter_by(id=series))
