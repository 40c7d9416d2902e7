"""Gives each version a verdict, and keeps a fault open while a worse one serves."""

from monitor.core.detection import input_faults
from monitor.core.detection.context import Context, is_due
from monitor.core.detection.state import KEPT, Comparison
from monitor.core.detection.versions import COMPARED_WINDOWS, compare, severity, verdict
from monitor.core.history import Version
from monitor.core.incidents import graver

WARNING_WINDOWS = 3


def judge(context: Context) -> None:
    comparisons, versions = context.state.comparisons, {one.id: one for one in context.history.versions}
    all_sound = True
    for version in (one for one in versions.values() if one.windows[-1].end == context.now):
        if not (other := _last_sound(context, version)):
            continue
        is_wanted = _wants_comparing(context, comparisons.get(version.id))
        if is_wanted and (found := compare(context.history, version, other)):
            comparisons[version.id] = found
            _raise_if_worse(context, version, found)
        all_sound &= version.id in comparisons and verdict(comparisons[version.id]) in ("sound", "better")
    for fault in context.lasting("model"):
        if fault.is_behind(context.now):
            worse, fault.last_seen = versions.get(fault.series or 0), context.now
            fault.rows = sum(window.rows for window in worse.windows) if worse else fault.rows
            if all_sound:
                context.end(fault, "recovered", worse.windows[-1].end if worse else context.now)
    for old in list(comparisons)[:-KEPT]:
        del comparisons[old]


def _wants_comparing(context: Context, last: Comparison | None) -> bool:
    if last is None:
        return True
    is_young = last.until - last.first < COMPARED_WINDOWS * context.history.windowing.size
    return (is_young or verdict(last) == "undecided") and is_due(last.first, last.until, context.now)


def _last_sound(context: Context, version: Version) -> Version | None:
    worse = {at for at, one in context.state.comparisons.items() if verdict(one) == "worse"} - _accepted(
        context
    )
    earlier = [one for one in context.history.versions if (one.first, one.id) < (version.first, version.id)]
    return next((one for one in reversed(earlier) if one.id not in worse), None)


def _accepted(context: Context) -> set[int | None]:
    return {fault.series for fault in context.state.faults if fault.resolution == "accepted"}


def _raise_if_worse(context: Context, version: Version, comparison: Comparison) -> None:
    if severity(comparison) == "info" or version.id in _accepted(context):
        return
    # On one odd day, either of two sound versions can be a little better.
    if severity(comparison) == "warning" and len(version.windows) < WARNING_WINDOWS:
        return
    # Versions differ in how much a broken input hurts them, and a fault makes any later days look worse.
    faults, onset = context.lasting("input", "outcome"), context.timeline.position(version.first)
    if sum(fault.measured.saved for fault in faults if fault.measured) > comparison.change / 2:
        return
    if comparison.method == "before and after":
        if faults:
            return
        if reading := input_faults.search(context, onset):
            input_faults.blame(context, reading, onset)
            return
    # A second bad version is the same trouble, until a sound one serves.
    fault = next(iter(context.lasting("model")), None) or context.open("model", onset)
    fault.series, fault.severity = version.id, graver(fault.severity, severity(comparison))
    fault.rows = sum(window.rows for window in version.windows)
