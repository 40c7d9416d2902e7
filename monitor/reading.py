"""What to ask of a source, and how its batches become the columns that a monitor expects."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from monitor.contracts import Request
from monitor.core.inputs import Feature
from monitor.core.values import as_text, match_names, parse_records, plain
from monitor.settings import Columns

# A source that says nothing for this long is given up on until the next poll.
SOURCE_SECONDS = 600
BATCH_CELLS = 2_500_000


def request_for(
    stream: str, columns: Columns, features: Sequence[Feature], numeric_label: bool, **more: Any
) -> Request:
    """What a stream must hold. `features` is empty while they are not known."""
    if stream == "labels":
        needed = [columns.id, columns.label, columns.label_time]
        numbers = [columns.label] if numeric_label else []
        return Request(columns=[name for name in needed if name], numbers=numbers, **more)
    needed = [columns.features] if columns.features else [feature.name for feature in features]
    if stream == "predictions":
        needed = [columns.id, columns.time, *needed, *columns.predictions]
        needed += [columns.weight, columns.version]
    numbers = [feature.name for feature in features if feature.levels is None]
    if features:
        numbers += [*columns.predictions, columns.weight or "", columns.label * numeric_label]
    return Request(
        columns=[name for name in needed if name],
        numbers=numbers,
        batch_rows=min(Request.batch_rows, BATCH_CELLS // max(len(features), 1)),
        **more,
    )


def tidy(table: pa.Table, columns: Columns, wanted: Iterable[str]) -> pa.Table:
    """Names as the monitor spells them, JSON features as columns, and ignored columns dropped."""
    wanted = [*wanted, *(name for name in columns.reserved if name)]
    table = table.rename_columns(match_names(table.column_names, wanted))
    own = dict(zip(table.column_names, table.columns, strict=True))
    if columns.features in own:
        inner = _unpack_features(own.pop(columns.features))
        own = dict(zip(match_names(inner.column_names, wanted), inner.columns, strict=True)) | own
    unwanted = {*columns.ignore, "__index_level_0__"}
    return pa.table({name: plain(column) for name, column in own.items() if name not in unwanted})


def _unpack_features(column: pa.ChunkedArray) -> pa.Table:
    if pa.types.is_struct(column.type):
        return pa.table(column.flatten(), column.type.names)
    if pa.types.is_map(column.type):
        column = pa.array(column.to_pylist(maps_as_pydicts="lossy"))
    texts = as_text(column).fill_null("").cast(pa.binary()).to_pylist()
    # A cell that is no JSON object leaves its features missing, which the data checks report.
    return parse_records(texts, keep_places=True)[0] or pa.table({})
