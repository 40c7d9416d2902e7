"""Keeps out the rows that `monitor forget` erased, and later ones with the same value."""

from dataclasses import replace

from sqlalchemy import Connection

from monitor.pipeline.ingest.parsing import Parsed
from monitor.store import forgotten, ids, monitors
from monitor.store.erasing import ids_in


def without_forgotten(connection: Connection, monitor: int, parsed: Parsed) -> Parsed:
    erased = forgotten.load(connection, monitor)
    if not erased:
        return parsed
    predictions, labels, pairing = parsed.predictions, parsed.labels, parsed.pairing
    if predictions and (flags := erased.covers(predictions)).any():
        keys, predictions = ids_in(predictions.filter(flags)), predictions.filter(~flags)
        forgotten.save(connection, monitor, erased := erased.with_ids(keys))
        monitors.count(connection, monitor, early_labels=-len(ids.take_early(connection, monitor, keys)))
    if pairing:
        pairing = replace(pairing, unpaired=pairing.unpaired.filter(~erased.covers_records(pairing.unpaired)))
    rejected = {
        reason: kept
        for reason, texts in parsed.rejected.items()
        if (kept := [text for text, flag in zip(texts, erased.mentioned_in(texts), strict=True) if not flag])
    }
    labels = labels and labels.filter(~erased.covers(labels))
    return replace(parsed, predictions=predictions, labels=labels, pairing=pairing, rejected=rejected)
