"""Keeps out the rows that `monitor forget` erased, and later ones with the same value."""

from dataclasses import replace
from itertools import compress

import pyarrow as pa
from sqlalchemy import Connection

from monitor.config.settings import Columns
from monitor.pipeline.ingest.parsing import Parsed
from monitor.store import forgotten, ids, monitors
from monitor.store.erasing import ids_in, ids_in_records


def without_forgotten(connection: Connection, monitor: int, columns: Columns, parsed: Parsed) -> Parsed:
    erased = forgotten.load(connection, monitor)
    if not erased:
        return parsed
    predictions, pairing, keys = parsed.predictions, parsed.pairing, []
    rejected: dict[str, list[str]] = {}
    for reason, texts in parsed.rejected.items():
        flags = erased.mentioned_in(texts)
        keys.append(ids_in_records(list(compress(texts, flags)), columns))
        rejected |= {} if flags.all() else {reason: list(compress(texts, ~flags))}
    if predictions and (flags := erased.covers(predictions)).any():
        keys.append(ids_in(predictions.filter(flags)))
        predictions = predictions.filter(~flags)
    if any(map(len, keys)):
        forgotten.save(connection, monitor, erased := erased.with_ids(found := pa.concat_arrays(keys)))
        monitors.count(connection, monitor, early_labels=-len(ids.take_early(connection, monitor, found)))
    if pairing:
        pairing = replace(pairing, unpaired=pairing.unpaired.filter(~erased.covers_records(pairing.unpaired)))
    labels = parsed.labels and parsed.labels.filter(~erased.covers(parsed.labels))
    return replace(parsed, predictions=predictions, labels=labels, pairing=pairing, rejected=rejected)
