"""From some windows to a reading of their rows: the culprits, their price, and where the harm lies."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np

from monitor.core.detection.investigation import Account, culprits
from monitor.core.detection.pricing import harm_by_row, price
from monitor.core.detection.rescoring import open_case
from monitor.core.detection.state import Blame, Price, Reading
from monitor.core.detection.where import locate, with_groups
from monitor.core.errors import NoVerdict
from monitor.core.history import History, Records
from monitor.core.stats.rows import Sample
from monitor.core.stats.series import Series
from monitor.core.stats.window import MIN_ROWS, Window

# Rows to choose among columns, to price the chosen one, and to learn what is sound.
SEARCH_ROWS, PRICE_ROWS, SOUND_ROWS = 3000, 8000, 2500
MOST_CELLS = 3_000_000
# The last few sound windows show the season; the earlier ones, and the reference, all that can happen.
RECENT_WINDOWS, EARLIER_WINDOWS = 6, 14

Spans = Sequence[tuple[datetime, datetime, int]]


def sound_spans(windows: Sequence[Window]) -> list[tuple[datetime, datetime, int]]:
    """Of the sound live windows before an onset, those to learn from."""
    earlier = windows[:-RECENT_WINDOWS]
    chosen = [*earlier[:: -(-len(earlier) // EARLIER_WINDOWS) or 1], *windows[-RECENT_WINDOWS:]]
    return [(window.start, window.end, window.rows) for window in chosen]


def records_of(history: History) -> Records:
    if history.records is None:
        raise NoVerdict("there are no rows to look at")
    return history.records


def sound_rows(history: History, spans: Spans, with_reference: bool) -> Sample:
    records, most = records_of(history), _most(history, SOUND_ROWS)
    windows, parts = [Window(*span) for span in spans], []
    for some in filter(None, (windows[:-RECENT_WINDOWS], windows[-RECENT_WINDOWS:])):
        with suppress(NoVerdict):  # They may have been pruned.
            parts.append(records.sample(some, most))
    if with_reference or not parts:
        reference = records.reference()
        parts.insert(0, reference[np.arange(len(reference)) * most % max(len(reference), 1) < most])
    return sum(parts[1:], parts[0])


def _most(history: History, rows: int) -> int:
    return min(rows, max(MOST_CELLS // len(history.model.features), 500))


def examine(
    history: History,
    sound: Sample,
    windows: Sequence[Window],
    candidates: Sequence[int],
    excluded: Collection[int],
    *,
    known: bool,
    series: int | None = None,
    undo: Sequence[int] = (),
) -> Reading | None:
    """None if no candidate is evidently broken. A `known` culprit is priced in any case.

    Other faults would drown its evidence, so the columns to `undo` are repaired first.
    """
    records, model = records_of(history), history.model
    rows = records.sample(windows, _most(history, PRICE_ROWS if known else SEARCH_ROWS), series)
    rows = rows.labelled if history.labels else rows
    if min(len(rows), len(sound)) < MIN_ROWS or not candidates:
        return None
    case = open_case(sound, rows, records.predict, model.baseline.loss, excluded)
    if others := culprits(replace(case, excluded=set(excluded) - set(undo)), undo, known=True):
        case = replace(others[-1].undone(), excluded=excluded)
    accounts = culprits(case, candidates, known)
    accounts = [
        one for one in accounts if known or one.case.reached_the_model(one.posterior, one.predictions)
    ]
    if not accounts:
        return None
    harm = np.sum([harm_by_row(one) for one in accounts], axis=0)
    where = locate(with_groups(rows.inputs, rows.table, history.groups), harm)[0]
    return Reading(
        [_blame(model, one, price(one, history.threshold)) for one in accounts], where, windows[-1].end
    )


def _blame(model: Series, account: Account, its_price: Price) -> Blame:
    partners = account.suspect.partners
    return Blame(
        column=model.features[account.column].name,
        feature=model.names[model.feature_of_column[account.column]],
        diagnosis=account.diagnosis,
        touched=account.touched,
        partner=model.features[partners[0]].name if len(partners) else None,
        rival=None if account.rival is None else model.features[account.rival].name,
        price=its_price,
        plain=account.channel.plain,
    )
