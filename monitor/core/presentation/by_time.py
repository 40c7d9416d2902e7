"""Charts of a monitor's history."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

import numpy as np

from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Text
from monitor.core.presentation.view import View
from monitor.core.stats.change_points import change_points
from monitor.core.stats.window import Window

HEAT_ROWS = 15
# A fixed gutter, so that charts above one another share their time axis.
GUTTER = {"minExtent": 104, "maxExtent": 104, "labelLimit": 96}
HEAT_LEGEND = {
    "orient": "bottom",
    "gradientLength": 160,
    "gradientThickness": 8,
    "format": "+.2~g",
    "titleLimit": 260,
}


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
    if half:
        return Chart(title, spec, half=True)
    spec["layer"][0]["encoding"]["y"]["axis"] = GUTTER | {"titleX": -60} | _short_numbers(values)
    captions = {
        "Black lines are the levels between change points.": len(bounds) > 2,
        "Orange lines mark the onset of a page.": bool(_onsets(view)),
        "Versions that share a window are drawn together.": bool(view.series.version and view.versions),
    }
    return Chart(title, spec, " ".join(text for text, applies in captions.items() if applies))


def witnesses(view: View, column: int) -> list[Chart]:
    """What the rest of the rows say of a column, which needs no labels. Nothing, if it has no witness."""
    earlier = view.before.windows if view.before.name == "before" else []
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


def _short_numbers(values: np.ndarray) -> c.Spec:
    return {"format": "~s"} if np.nanmax(np.abs(values), initial=0) >= 1e5 else {}


def heat_map(view: View, search: str = "") -> Block:
    trace = view.trace
    filled = np.flatnonzero(~np.isnan(trace.contributions[:, 0]))
    matching = [at for at, name in enumerate(trace.names) if search.casefold() in name.casefold()]
    if not len(filled):
        return Text("Contributions appear once labels do.", note=True)
    if not matching:
        return Text("No feature has that in its name.", note=True)

    contributions = trace.contributions[filled]
    change = contributions - _usual_contributions(view, contributions, trace.times[filled])

    paged = [incident for incident in view.incidents if incident.severity == "critical"]
    blamed = {incident.feature for incident in paged}
    still_blamed = {incident.feature for incident in paged if not incident.resolved}
    spread = contributions.std(axis=0)
    rank = [(name in still_blamed, name in blamed, spread[at]) for at, name in enumerate(trace.names)]
    shown = sorted(matching, key=rank.__getitem__, reverse=True)[:HEAT_ROWS]

    times = {"time": trace.edges[filled], "until": trace.edges[filled + 1]}
    cells = c.together(*(c.data(feature=trace.names[at], **times, change=change[:, at]) for at in shown))
    top = float(np.quantile(np.abs(change[:, shown]), 0.97)) or 1.0
    scale = {"domain": [-top, 0, top], "range": c.DIVERGING, "clamp": True, "interpolate": "rgb"}
    rect = c.mark(
        "rect",
        cells,
        x=_time_axis(view),
        x2={"field": "until"},
        y=c.category("feature", axis=GUTTER, scale={"paddingInner": 0.08}),
        color=c.number("change", "change in loss contribution", scale=scale, legend=HEAT_LEGEND),
    )
    spec = c.layers(rect, *_events(view, written=False), height=c.by_rows(len(shown)))
    caption = "Orange: the feature adds more to the loss than it did in the reference."
    if len(matching) > len(shown):
        caption += f" The {len(shown)} of {len(matching):,} that move most are shown."
    return Chart("Loss contribution, by feature", spec, caption)


def _usual_contributions(view: View, contributions: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each point. Every model has levels of its own: the newest its reference's, others their median."""
    model = np.searchsorted([view.trace.clock(start) for start, _ in view.versions], times, "right")
    usual = np.empty_like(contributions)
    for index in np.unique(model):
        usual[model == index] = np.median(contributions[model == index], axis=0)
    if (level := _mean_contributions(view.before.totals)) is not None:
        columns = [list(view.trace.names).index(name) for name in view.series.names]
        usual[np.ix_(model == len(view.versions), columns)] = level[:-1]
    return usual


def volume(view: View) -> Chart:
    trace = view.trace
    counts = c.together(
        c.data(time=trace.times, value=trace.rows, name="predictions"),
        c.data(time=trace.times, value=trace.labelled, name="with a label"),
    )
    return Chart("Rows", c.lines(counts, c.time(), "rows", height=120, zero=True))


def loss_change(view: View) -> Block:
    """A waterfall from the earlier period's loss to the later one's."""
    before, after = _mean_contributions(view.before.totals), _mean_contributions(view.after.totals)
    if before is None or after is None:
        period = view.before if before is None else view.after
        return Text(f"The {period.title} has no labels, so the loss cannot be compared.", note=True)
    names = [*view.series.names, "(mix of labels)"]
    start = view.before.name, float(before.sum())
    spec = c.waterfall(names, after - before, start, view.after.name, view.series.baseline.loss.title)
    caption = '"Mix of labels" is the change that would be there with no features at all.'
    return Chart("Where the change in loss comes from", spec, caption)


def _mean_contributions(windows: Sequence[Window]) -> np.ndarray | None:
    """Each feature's mean contribution and, last, the base loss."""
    labelled = [window for window in windows if window.contributions is not None]
    table = [np.r_[window.contributions, window.base_loss] for window in labelled]
    return np.average(table, axis=0, weights=[window.labelled for window in labelled]) if table else None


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
    versions = [(view.trace.clock(start), name) for start, name in view.versions]
    return [*c.markers(onsets, c.ORANGE, written), *c.markers(versions, c.INK, written)]
