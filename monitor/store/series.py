"""Series, with all that is needed to judge their windows once the model itself is gone."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, delete, func, select, update

from monitor.core.attribution.explained import Explained
from monitor.core.stats.series import Series
from monitor.core.stats.window import Window
from monitor.store import formats
from monitor.store import tables as t
from monitor.store.packing import pack, pack_table, unpack, unpack_table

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
    values = {"monitor_id": monitor, "version": series.version, "fingerprint": fingerprint}
    values |= {"features": series.names, "reference": pack_table(reference)} | _packed(series)
    values["reference_explained"] = pack([sample[0], vars(sample[1])])
    return connection.execute(t.series.insert().returning(t.series.c.id), values).scalar_one()


def load(connection: Connection, series: int) -> Series:
    c = t.series.c
    row = connection.execute(select(c.version, c.features, c.data).filter_by(id=series)).one()
    return formats.read(Series, row.data, names=row.features, version=row.version, id=series)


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


def monitors_taking(connection: Connection, feature: str) -> set[int]:
    """Those whose newest series has it."""
    newest = select(func.max(t.series.c.id)).group_by(t.series.c.monitor_id)
    rows = connection.execute(
        select(t.series.c.monitor_id, t.series.c.features).where(t.series.c.id.in_(newest))
    )
    return {monitor for monitor, names in rows if feature in names}


def remove(connection: Connection, series: int) -> None:
    connection.execute(delete(t.series).filter_by(id=series))


def rewrite(connection: Connection, series: Series) -> None:
    """For one that an earlier release stored, and that has been measured again."""
    connection.execute(update(t.series).filter_by(id=series.id).values(_packed(series)))


def overall(connection: Connection, series: int) -> Window | None:
    """None for a series of 0.1.0 whose model is gone."""
    data = connection.scalar(select(t.series.c.overall).filter_by(id=series))
    return formats.read(Window, data) if data else None


def _packed(series: Series) -> dict[str, bytes | None]:
    """`overall` has a column of its own, as a page may want it of every version of a year."""
    whole = formats.dump(series.overall) if series.overall else None
    return {"data": formats.dump(replace(series, overall=None)), "overall": whole}
