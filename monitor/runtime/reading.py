"""What to ask of a source, and how its batches become the columns that a monitor expects."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from monitor.config.settings import Columns, MonitorSettings
from monitor.contracts import Request
from monitor.core.data.inputs import Feature
from monitor.core.data.values import as_text, match_names, parse_records, plain, with_names, without

# A source that yields nothing for this long is given up on until the next poll.
SOURCE_SECONDS = 600
BATCH_CELLS = 2_500_000


def request_for(stream: str, settings: MonitorSettings, features: Sequence[Feature]) -> Request:
    """What a stream must hold. `features` is empty while they are not known."""
    columns = settings.columns
    numeric_label = [columns.label] if settings.task == "regression" else []
    if stream == "labels":
        needed = _named(columns.id, columns.label, columns.label_time)
        return Request(columns=needed, numbers=numeric_label, id=columns.id, ignored=columns.ignore)

    needed = [columns.features] if columns.features else [feature.name for feature in features]
    if stream == "predictions":
        needed = _named(
            columns.id, columns.time, *needed, *columns.predictions, columns.weight, columns.version
        )
    numbers = [feature.name for feature in features if feature.is_numeric]
    if features:
        numbers += _named(*columns.predictions, columns.weight, *numeric_label)
    batch_rows = min(Request.batch_rows, BATCH_CELLS // max(len(features), 1))
    return Request(
        columns=needed,
        numbers=numbers,
        batch_rows=batch_rows,
        repeated=stream != "reference",
        id=columns.id,
        ignored=columns.ignore,
    )


def _named(*names: str | None) -> list[str]:
    return [name for name in names if name]


def tidy(table: pa.Table, columns: Columns, wanted: Iterable[str]) -> pa.Table:
    """Names as the monitor spells them, JSON features as columns, and ignored columns dropped."""
    wanted = [*wanted, *_named(*columns.reserved)]
    table = with_names(table, wanted)
    by_name = dict(zip(table.column_names, table.columns, strict=True))
    if columns.features in by_name:
        inner = _unpack_features(by_name.pop(columns.features))
        by_name = dict(zip(match_names(inner.column_names, wanted), inner.columns, strict=True)) | by_name
    table = pa.table({name: plain(column) for name, column in by_name.items()})
    return without(table, [*columns.ignore, "__index_level_0__"])


def _unpack_features(column: pa.ChunkedArray) -> pa.Table:
    if pa.types.is_struct(column.type):
        return pa.table(column.flatten(), column.type.names)
    if pa.types.is_map(column.type):
        column = pa.array(column.to_pylist(maps_as_pydicts="lossy"))
    texts = as_text(column).fill_null("").cast(pa.binary()).to_pylist()
    # A cell that is no JSON object leaves its features missing, which the data checks report.
    return parse_records(texts, keep_places=True)[0] or pa.table({})
