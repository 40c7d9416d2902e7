"""What to ask of a source, and how its records become the rows and columns that a monitor expects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.settings import Columns, MonitorSettings
from monitor.contracts import Request
from monitor.core.data.envelopes import FEATURES, HALF, OPENED, PAIR, REQUEST, RESPONSE, Envelope, envelope_of
from monitor.core.data.inputs import Feature
from monitor.core.data.nested import COUNT, FAULT, RAW, RECORD, ROW, expand, extract, without_keys
from monitor.core.data.paths import Path, column_path, is_path, path_of
from monitor.core.data.tables import ids_of
from monitor.core.data.values import coalesced, plain, with_names, without

# A source that yields nothing for this long is given up on until the next poll.
SOURCE_SECONDS = 600
BATCH_CELLS = 2_500_000
# Of nested records, whose width is not known before they are read.
NESTED_BATCH_ROWS = 10_000


def request_for(stream: str, settings: MonitorSettings, features: Sequence[Feature]) -> Request:
    """What a stream must hold. `features` is empty while they are not known."""
    columns = settings.columns
    numbers = [columns.label] if settings.task == "regression" and (features or stream == "labels") else []
    batch_rows = min(Request.batch_rows, BATCH_CELLS // max(len(features), 1))
    if stream != "labels" and (columns.features or settings.predictions.has_preset):
        batch_rows = min(batch_rows, NESTED_BATCH_ROWS)
    if stream == "labels":
        needed = _named(*columns.label_keys, columns.label, columns.label_time)
    elif columns.features:  # The others may be among the features; and a reference may be flat.
        needed = _named(columns.time, columns.features) if stream == "predictions" else []
    else:
        needed = [feature.name for feature in features]
        if stream == "predictions":
            needed = [*columns.key_columns, columns.time, *needed, *columns.predictions]
            needed = _named(*needed, columns.weight, columns.version)
    if features and stream != "labels":
        numbers += _named(*(f.name for f in features if f.is_numeric), *columns.predictions, columns.weight)
    entered = {name for path in _named(*columns.roles) for name in path_of(path).holders}
    ids = columns.label_keys if stream == "labels" else columns.ids
    return Request(
        columns=needed,
        numbers=[name for name in numbers if name not in columns.key_columns],
        batch_rows=batch_rows,
        repeated=stream != "reference",
        id=[column for name in ids for column in (name, *path_of(name).columns)],
        ignored=[name for name in columns.ignore if name not in entered],
    )


def _named(*names: str | None) -> list[str]:
    return list(dict.fromkeys(name for name in names if name))


@dataclass(frozen=True)
class Layout:
    """How one stream's records hold its rows."""

    stream: str
    columns: Columns
    wanted: Sequence[str] = ()  # features, and columns to group by
    inputs: Sequence[str] = ()  # the names of the features in a bare list
    has_preset: bool = False

    @classmethod
    def of(
        cls, stream: str, settings: MonitorSettings, features: Sequence[str] = (), groups: Sequence[str] = ()
    ) -> "Layout":
        wanted = _named(*(settings.features or ()), *features, *settings.segments, *groups)
        has_preset = getattr(settings, stream).has_preset
        return cls(stream, settings.columns, wanted, settings.features or features, has_preset)

    @cached_property
    def names(self) -> list[str]:
        columns = self.columns
        if self.stream == "labels":
            return _named(*columns.label_keys, columns.label, columns.label_time)
        return _named(*columns.roles, *self.wanted)

    def tidy(self, table: pa.Table) -> pa.Table:
        """The rows of the records that can be read."""
        rows = self.rows(self.records(table))
        if FAULT in rows.column_names:
            rows = rows.filter(rows[FAULT].is_null())
        return without(rows, [FAULT, RAW, RECORD, HALF, PAIR])

    def records(self, table: pa.Table) -> pa.Table:
        """With a column for each path, in place of what it goes into. No ignored value is left."""
        table, features = self._spelt(without(table, ["__index_level_0__"])), self.columns.features
        if COUNT in table.column_names:  # They were pushed, and this was done then.
            return without(table, self._ignored)
        envelope = self._envelope(table)
        paths = self._paths(table.column_names, envelope)
        kept = _by_name(table)
        is_struct = features in kept and pa.types.is_struct(kept[features].type)
        if features and is_struct and list(paths) == [FEATURES] and not self.columns.request_id:
            # Arrow does it quicker.
            kept = self._beside(pa.table(kept[features].flatten(), kept[features].type.names), kept)
        elif paths or (self.columns.request_id in kept and self.stream == "predictions"):
            read = {name for path in paths.values() for name in path.columns}
            source = table if envelope else table.select([name for name in kept if name in read])
            found = extract(source, paths, envelope, self.columns.predictions, self._ignored)
            kept = {name: column for name, column in kept.items() if name in self.names or not envelope}
            kept |= _by_name(found)
            if not envelope and features and self.stream == "predictions":
                kept |= self._halves(table, pa.table(kept))
        entered = [name for path in (*self.names, *self.columns.ignore) for name in path_of(path).holders]
        spent = {features, *(name for name in entered if name not in self.names)}
        table = without(pa.table({name: kept[name] for name in kept if name not in spent}), self._ignored)
        return without_keys(table, self.columns.ignore)

    def rows(self, records: pa.Table) -> pa.Table:
        """If they were nested, with RECORD; and with FAULT and RAW for each record that gives none."""
        if COUNT not in records.column_names:
            return records
        if HALF in records.column_names:  # Responses that nobody has paired.
            records = records.filter(pc.not_equal(records[HALF].cast(pa.string()), RESPONSE).fill_null(True))
        columns = self.columns
        split = [name for name in self.names if is_path(name) or name in columns.roles]
        keys = columns.label_keys if self.stream == "labels" else columns.ids
        rows, features = expand(records, split, columns.predictions, keys, self.inputs)
        # As in JSON, what is null in every row is absent, so that a wrong path is refused like a wrong name.
        absent = [name for name in split if name in rows.column_names and pa.types.is_null(rows[name].type)]
        rows = rows.drop_columns([*absent, *({ROW} - set(self.names))])
        columns_of_rows = _by_name(rows) if features is None else self._beside(features, _by_name(rows))
        return without(pa.table(columns_of_rows), self._ignored)

    def _beside(self, features: pa.Table, outer: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Where a record has a column of a feature's name, that counts."""
        inner = _by_name(with_names(features, self.names))
        return inner | {name: plain(coalesced(one, inner.get(name, one))) for name, one in outer.items()}

    @cached_property
    def _ignored(self) -> list[str]:
        """A feature may be named by its whole path."""
        names, features = self.columns.ignore, self.columns.features or FEATURES
        entered = set(path_of(features).columns if self.columns.features else (REQUEST,))
        inner = [path_of(name).last for name in names if entered & set(path_of(name).holders)]
        return [*names, *(name for name in inner if name not in self.columns.roles)]

    def _spelt(self, table: pa.Table) -> pa.Table:
        """Labels and a reference are often flat, so there a path's last name stands for it."""
        read = [name for path in self.names for name in (path, *path_of(path).columns)]
        table = with_names(table, read)
        if self.stream == "predictions" or envelope_of(table.column_names):
            return table
        for name in filter(is_path, self.names):
            path = path_of(name)
            flat = path.flat_names if name in self.columns.key_columns else [path.last]
            found = _by_name(with_names(table, flat))
            last = next(filter(found.__contains__, flat), None)
            if last and not {name, *path.columns} & set(table.column_names):
                table = table.append_column(name, found[last])
                table = table if last in self.names else without(table, [last])
        return table

    def _envelope(self, table: pa.Table) -> Envelope | None:
        """Not where the settings lead to its time: its owner has unpacked it, or has written the paths."""
        time = self.columns.time
        is_laid_out = not self.has_preset and {time, *path_of(time).columns} & set(table.column_names)
        return None if is_laid_out else envelope_of(table.column_names)

    def _paths(self, found: Sequence[str], envelope: Envelope | None) -> dict[str, Path]:
        """By the column that each gives."""
        own, features = set(found), self.columns.features
        offered = own | (OPENED if envelope else set())
        names = [name for name in self.names if name != features]
        paths = {name: path_of(name) for name in names if is_path(name) and name not in own}
        if envelope:
            paths |= {name: path_of(name) for name in names if name in OPENED and name in self.columns.roles}
        paths = {name: path for name, path in paths.items() if offered & set(path.columns)}
        if self.stream == "labels":
            label = self.columns.label  # A list of the positive cases may have no column for it.
            return paths | (
                {label: path_of(label)} if label not in own and path_of(label).has_default else {}
            )
        if features in own and not envelope:
            paths[FEATURES] = column_path(features)
        elif features and offered & set(path_of(features).columns):
            paths[FEATURES] = path_of(features)
        elif FEATURES in offered:
            paths[FEATURES] = path_of(FEATURES)
        return paths | ({name: path_of(name) for name in (HALF, PAIR)} if envelope else {})

    def _halves(self, table: pa.Table, records: pa.Table) -> dict[str, pa.Array]:
        """HALF and PAIR. With no `request_id`, a half is known by lacking the other's whole column."""
        columns = self.columns
        keys = [columns.request_id] if columns.request_id else columns.ids
        if not (keys and set(keys) <= set(records.column_names)):
            return {}
        asked = _has_any(table, [columns.features or "", *path_of(columns.features or "").columns])
        answers = [name for path in columns.predictions for name in (path, *path_of(path).columns)]
        answered = _has_any(table, answers) | (not any(map(is_path, columns.predictions)))
        if columns.request_id:
            asked, answered = _has_any(records, [FEATURES]), _has_any(records, columns.predictions)
        half = pa.array(np.where(asked, REQUEST, RESPONSE), pa.string(), mask=asked == answered)
        return {HALF: half, PAIR: ids_of(records, keys)}


def _by_name(table: pa.Table) -> dict[str, pa.Array]:
    return dict(zip(table.column_names, map(plain, table.columns), strict=True))


def _has_any(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    flags = [np.asarray(table[name].is_valid()) for name in names if name in table.column_names]
    return np.any([np.zeros(len(table), bool), *flags], axis=0)
