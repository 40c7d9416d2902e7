"""A lasting rise in the served loss that no input and no version accounts for."""

from collections.abc import Sequence

import numpy as np

from monitor.core.detection import input_faults, served_loss
from monitor.core.detection.context import Context, is_due
from monitor.core.detection.examination import sound_rows
from monitor.core.detection.served_loss import BEFORE_WINDOWS, LASTING_WINDOWS, MOST_OF_THE_RISE, served
from monitor.core.detection.state import Fault
from monitor.core.incidents import graver
from monitor.core.stats.window import Window

# Known culprits are broken beyond doubt, so an error in their price must not page a second time.
BENEFIT_OF_DOUBT = 1.5


def judge(context: Context) -> None:
    timeline, threshold, usual = context.timeline, context.options.threshold, context.usual_loss()
    worse = served_loss.worsening(timeline, usual, threshold, _known_cost(context))
    if not (rise := worse or served_loss.vanishing(timeline, threshold)):
        return
    if outcomes := context.lasting("outcome"):
        outcomes[0].severity = graver(outcomes[0].severity, rise.severity)
        return
    windows, subject = context.windows[rise.onset :], f"loss {rise.severity}"
    start, open_elsewhere = windows[0].start, (one for one in context.others if not one.resolved)
    if any(not one.segment or context.is_same_time(one.onset, start) for one in open_elsewhere):
        return
    # A slow or small rise cannot be told from an error in the price of a fault that is open.
    if (context.lasting() and rise.severity == "warning") or len(windows) < context.options.head_start:
        return
    if not context.is_new_look(subject, start):
        return
    context.state.looks[subject] = context.now
    if worse and _is_explained(context, rise.onset):
        return
    same = (
        one for one in context.lasting("input") if not one.resolved and context.is_same_time(one.onset, start)
    )
    fault = next(same, None) or context.open("outcome", rise.onset)
    fault.cause, fault.by_labels, fault.onset, fault.last_seen = "outcome", True, start, context.now
    fault.severity = graver(fault.severity, rise.severity)
    _measure(context, fault, windows)


def _known_cost(context: Context) -> np.ndarray:
    """By window: what the inputs and versions that are at fault add to its loss."""
    cost = np.zeros(len(context.windows))
    for fault in context.lasting("input", "model"):
        worse = context.state.comparisons.get(fault.series or 0)
        reading = fault.measured or fault.estimate
        cost[context.onset_of(fault) :] += (
            worse.change * worse.traffic if worse else reading.saved if reading else 0
        )
    return cost


def _is_explained(context: Context, onset: int) -> bool:
    """Whether worse versions and broken inputs, known or not, account for most of it."""
    windows, lasting, comparisons = context.windows[onset:], context.lasting(), context.state.comparisons
    first = min([onset, *map(context.onset_of, lasting)])
    needed = MOST_OF_THE_RISE * (served(windows) - context.loss_before(first))
    worse = [comparisons[fault.series] for fault in lasting if fault.series and fault.series in comparisons]
    needed -= sum(one.change * one.traffic for one in worse)
    columns = context.columns_of(*context.lasting("input"))
    if needed > 0 and columns and (known := context.price(columns, context.spans_before(first), windows)):
        needed -= BENEFIT_OF_DOUBT * known.saved
    if needed <= 0:
        return True
    reading = input_faults.search(context, onset, sure=True)
    if reading and reading.saved > needed:
        input_faults.blame(context, reading, onset)
        return True
    return False


def follow(context: Context, fault: Fault) -> None:
    """End it once the loss is back, or else bring its figures up to date."""
    since, change = context.windows[context.onset_of(fault) :], fault.change
    fault.last_seen = context.now
    if change and served_loss.is_back(since, change, context.usual_loss()):
        halfway, recent = (change.before.loss + change.after.loss) / 2, since[-LASTING_WINDOWS:]
        until = max((window.end for window in recent if served([window]) > halfway), default=recent[0].end)
        context.end(fault, "recovered", until)
        _measure(context, fault, [window for window in since if window.end <= until])
    elif change is None or is_due(fault.onset, change.until, context.now):
        _measure(context, fault, since)
    fault.rows = context.rows_since(fault)


def _measure(context: Context, fault: Fault, since: Sequence[Window]) -> None:
    with_reference = context.timeline.has_reference and len(fault.sound) < BEFORE_WINDOWS
    sound = sound_rows(context.history, fault.sound, with_reference)
    before = context.before(context.onset_of(fault)) or since[:1]
    fault.change = served_loss.measure_change(context.history, before, since, sound, fault.change)
