"""Charts of a monitor's history."""

from collections.abc import Mapping
from datetime import datetime
from itertools import pairwise

import numpy as np

from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Text
from monitor.core.presentation.view import View
from monitor.core.stats.change_points import change_points
from monitor.core.stats.figures import Figures
from monitor.core.stats.tally import FLAWS, cell_of

HEAT_ROWS = 15


def overall_loss(view: View, half: bool = False) -> Chart:
    return _with_levels(view, "Overall loss", view.trace.loss, half)


def loss_contribution(view: View, feature: str, half: bool = False) -> Chart:
    return _with_levels(view, f"Loss contribution of {feature}", view.trace.contribution(feature), half)


def _with_levels(view: View, title: str, values: np.ndarray, half: bool) -> Chart:
    """One history, with its level between change points."""
    trace, unit = view.trace, view.series.baseline.loss.title
    bounds = [0, *change_points(values), len(values)]
    segments = (values[start:stop] for start, stop in pairwise(bounds))
    levels = c.data(
        time=trace.edges[bounds[:-1]],
        until=trace.edges[np.minimum(bounds[1:], len(values) - 1)],
        level=[np.nanmean(segment) if np.isfinite(segment).any() else np.nan for segment in segments],
    )
    style = {"color": c.INK, "strokeWidth": 1.5}
    level = c.mark("rule", levels, style, x=c.time(), x2={"field": "until"}, y=c.number("level", unit))
    spec = c.lines(c.data(time=trace.times, value=values, name=title), _time_axis(view), unit, height=170)
    # With no change point there may still be a slow climb, which one flat line would deny.
    spec["layer"] += [level, *_events(view)] if len(bounds) > 2 else _events(view)
    spec["layer"] += _shade(view)
    if half:
        return Chart(title, spec, half=True)
    spec["layer"][0]["encoding"]["y"]["axis"] = _gutter(view) | {"titleX": -56} | _short_numbers(values)
    captions = {
        "Black lines are the levels between change points.": len(bounds) > 2,
        "Orange lines mark the onset of a page.": bool(_onsets(view)),
        "Dashed black lines mark a change of version.": bool(trace.changes),
        "The shaded part is the period.": bool(_shade(view)),
    }
    return Chart(title, spec, " ".join(text for text, applies in captions.items() if applies))


def witnesses(view: View, column: int) -> list[Chart]:
    """What the rest of the rows say of a column, which needs no labels. Nothing, if it has no witness."""
    earlier = view.before.windows if view.before.span else []
    windows = [window for window in (*earlier, *view.after.windows) if window.stats.witnesses.rows]
    times = [view.trace.clock(window.start) for window in windows]
    lines = {
        "in how common each value is": [window.stats.witnesses.shift[column] for window in windows],
        "in which rows hold it": [window.stats.witnesses.surprise[column] for window in windows],
    }
    if not np.isfinite(list(lines.values())).any():
        return []
    data = c.together(*(c.data(time=times, value=np.array(line), name=name) for name, line in lines.items()))
    spec = c.lines(data, c.time(), "disagreement", height=170)
    spec["layer"] += _events(view)
    title = f"How far {view.series.features[column].name} is from what the rest of its rows say"
    return [Chart(title, spec, "This needs no labels. A sound column stays near zero.")]


def _gutter(view: View) -> c.Spec:
    """Fixed, so that charts above one another share their time axis."""
    width = max(70, 16 + 6 * min(max(map(len, view.trace.names)), c.LINE))
    return {"minExtent": width, "maxExtent": width}


def _short_numbers(values: np.ndarray) -> c.Spec:
    return {"format": "~s"} if np.nanmax(np.abs(values), initial=0) >= 1e5 else {}


def heat_map(view: View, search: str = "") -> Block:
    trace = view.trace
    excess = trace.excess
    filled = np.flatnonzero(~np.isnan(excess[:, 0]))
    matching = [at for at, name in enumerate(trace.names) if search.casefold() in name.casefold()]
    if not len(filled):
        return Text("Contributions appear once labels do.", note=True)
    if not matching:
        return Text("No feature has that in its name.", note=True)

    change = excess[filled]
    paged = [incident for incident in view.incidents if incident.severity == "critical"]
    blamed = {incident.feature for incident in paged}
    still_blamed = {incident.feature for incident in paged if not incident.resolved}
    spread = np.sqrt((change**2).mean(axis=0))
    rank = [(name in still_blamed, name in blamed, spread[at]) for at, name in enumerate(trace.names)]
    shown = sorted(matching, key=rank.__getitem__, reverse=True)[:HEAT_ROWS]

    times = {"time": trace.edges[filled], "until": trace.edges[filled + 1]}
    cells = c.together(*(c.data(feature=trace.names[at], **times, change=change[:, at]) for at in shown))
    # If nothing has changed, mere noise must not get the full colour.
    noise = np.median(np.abs(np.diff(change[:, shown], axis=0, prepend=0)), axis=0).max()
    top = float(max(np.quantile(np.abs(change[:, shown]), 0.97), 4 * noise)) or 1.0
    scale = {"domain": [-top, 0, top], "range": c.DIVERGING, "clamp": True, "interpolate": "rgb"}
    rect = c.mark(
        "rect",
        cells,
        x=_time_axis(view),
        x2={"field": "until"},
        y=c.category("feature", axis=_gutter(view), scale={"paddingInner": 0.08}),
        color=c.number("change", "change in loss contribution", scale=scale, legend=c.HEAT_LEGEND),
    )
    spec = c.layers(rect, *_events(view, written=False), height=c.by_rows(len(shown)))
    caption = f"Orange: the feature adds more to the loss than it did in the {view.before.title}."
    if len(matching) > len(shown):
        caption += f" The {len(shown)} of {len(matching):,} that move most are shown."
    return Chart("Loss contribution, by feature", spec, caption)


def metric(view: View, name: str) -> Chart:
    """As observed, and as expected without labels."""
    trace = view.trace
    lines = {"observed": trace.metric(name), "expected": trace.metric(f"expected_{name}")}
    parts = [c.data(time=trace.times, value=v, name=k) for k, v in lines.items() if np.isfinite(v).any()]
    is_broken = any(one.cause == "input" for one in view.incidents)
    caption = "Nothing is expected while an input is broken." * is_broken
    spec = c.lines(c.together(*parts), _time_axis(view), name, height=140)
    return Chart(name.upper() if len(name) < 5 else name.title(), spec, caption, half=True)


def side_by_side(view: View, title: str, groups: Mapping[str, Figures]) -> Chart:
    """The loss of versions or segments in the period."""
    trace, shown = view.trace, list(groups.items())[: len(c.PALETTE)]
    inside = view.in_period
    parts = (
        c.data(time=trace.times[inside], value=trace.metric("loss", one.windows)[inside], name=name)
        for name, one in shown
    )
    spec = c.lines(c.together(*parts), c.time(), view.series.baseline.loss.title, height=170)
    return Chart(title, spec, f"The first {len(shown)} of {len(groups)}." * (len(shown) < len(groups)))


def flaws(view: View, column: str) -> Block:
    """Of one input, over every row."""
    trace = view.trace
    counts, rows = np.zeros((2, len(trace.times))), np.zeros(len(trace.times))
    for part in trace.parts:
        if column in (columns := part.load_columns()):
            first = columns.index(column) * len(FLAWS)
            tallies = [window.tally for window in part.windows]
            counts += [trace.total(part.windows, cell_of(tallies, "flaws", first + kind)) for kind in (0, 1)]
            rows += trace.total(part.windows, [window.rows for window in part.windows])
    if not counts.any():
        return Text("In all the time shown, it was never missing, new or out of range.", note=True)
    rates = counts / np.where(rows > 0, rows, np.nan)
    lines = (
        c.data(time=trace.times, value=rate, name=name) for name, rate in zip(FLAWS, rates, strict=False)
    )
    spec = c.lines(c.together(*lines), _time_axis(view), "fraction of rows", height=140, zero=True)
    spec["layer"][0]["encoding"]["y"]["axis"] = _gutter(view) | {"titleX": -56, "format": "~%"}
    spec["layer"] += _events(view)
    return Chart(f"Missing and new values of {column}", spec)


def volume(view: View) -> Chart:
    trace = view.trace
    counts = c.together(
        c.data(time=trace.times, value=trace.rows, name="predictions"),
        c.data(time=trace.times, value=trace.labelled, name="with a label"),
    )
    return Chart("Rows", c.lines(counts, _time_axis(view), "rows", height=120, zero=True))


def loss_change(view: View) -> Block:
    """A waterfall from the earlier period's loss to the later one's."""
    later = view.measured
    for period in (view.before, later):
        if not (period.figures.is_measured and period.contributions):
            return Text(f"The {period.title} has too few labels for its loss to be compared.", note=True)
    before, after = view.before.contributions, later.contributions
    names = list(before | after)
    steps = np.array([after.get(name, 0) - before.get(name, 0) for name in names])
    start = view.before.name, sum(before.values())
    spec = c.waterfall(names, steps, start, later.name, view.series.baseline.loss.title)
    caption = (
        f"{later.dates} against {view.before.dates or 'the reference'}. "
        '"Mix of labels" is the change that would be there with no features at all.'
    )
    return Chart("Where the change in loss comes from", spec, caption)


def _shade(view: View) -> list[c.Spec]:
    if view.incident or view.in_period.all():
        return []
    ends = c.data(time=[view.trace.clock(view.span[0])], until=[view.trace.clock(view.span[1])])
    style = {"color": c.BLUE, "opacity": 0.07, "tooltip": False}
    return [c.mark("rect", ends, style, x=c.time(), x2={"field": "until"})]


def _time_axis(view: View) -> c.Spec:
    first, last = view.trace.edges[[0, -1]].tolist()
    return c.time(scale={"type": "utc", "domainMin": first, "domainMax": last})


def _onsets(view: View) -> list[datetime]:
    """Of the pages that began within the time shown."""
    marked = [view.incident] if view.incident else [i for i in view.incidents if i.severity == "critical"]
    return [one.onset for one in marked if one.onset >= view.trace.starts[0]]


def _events(view: View, written: bool = True) -> list[c.Spec]:
    """Marks for the onsets of pages, and for new versions."""
    onsets = [(view.trace.clock(onset), "onset") for onset in _onsets(view)]
    versions = [(view.trace.clock(start), name) for start, name in view.trace.changes]
    return [*c.markers(onsets, c.ORANGE, written), *c.markers(versions, c.INK, written)]
