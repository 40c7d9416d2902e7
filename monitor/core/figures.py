"""The charts and tables that dashboard pages and report sections share."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Link, Table, Text, show
from monitor.core.change_points import change_points
from monitor.core.incidents import SEVERITIES, Incident
from monitor.core.inputs import Inputs
from monitor.core.rows import Rows
from monitor.core.series import Series
from monitor.core.view import View
from monitor.core.window import Window
from monitor.core.windowing import Windowing

HEAT_ROWS = 15
# A fixed gutter, so that charts above one another share their time axis.
GUTTER = {"minExtent": 104, "maxExtent": 104, "labelLimit": 96}


def _time_axis(view: View) -> c.Spec:
    first, last = view.trace.edges[[0, -1]].tolist()
    return c.time(scale={"type": "utc", "domainMin": first, "domainMax": last})


def _events(view: View, written: bool = True) -> list[c.Spec]:
    clock, paged = view.trace.clock, [i for i in view.incidents if i.severity == "critical"]
    onsets = [
        i.onset for i in ([view.incident] if view.incident else paged) if i.onset >= view.trace.starts[0]
    ]
    return [
        *c.markers([clock(onset) for onset in onsets], ["onset"] * len(onsets), c.ORANGE, written),
        *c.markers(
            [clock(start) for start, _ in view.versions], [name for _, name in view.versions], c.INK, written
        ),
    ]


def over_time(view: View, title: str, values: np.ndarray, unit: str, half: bool = False) -> Chart:
    """One history, with its level between change points."""
    trace = view.trace
    bounds = [0, *change_points(values), len(values)]
    levels = [
        np.nanmean(values[a:b]) if np.isfinite(values[a:b]).any() else np.nan for a, b in pairwise(bounds)
    ]
    steps = c.data(
        time=trace.edges[bounds[:-1]],
        until=trace.edges[np.minimum(bounds[1:], len(values) - 1)],
        level=levels,
    )
    x = _time_axis(view)
    level = c.mark(
        "rule",
        steps,
        {"color": c.INK, "strokeWidth": 1.5},
        x=c.time(),
        x2={"field": "until"},
        y=c.number("level", unit),
    )
    spec = c.lines(c.data(time=trace.times, value=values, name=title), x, unit, height=170)
    spec["layer"] += [level, *_events(view)]
    if not half:
        spec["layer"][0]["encoding"]["y"]["axis"] = GUTTER | {"titleX": -60}
    return Chart(
        title,
        spec,
        ""
        if half
        else "Black lines are the levels between change points; orange ones mark the onset of a page.",
        half,
    )


def loss_name(series: Series) -> str:
    return series.baseline.loss.name.replace("_", " ")


def heat_map(view: View, search: str = "") -> Block:
    trace = view.trace
    known = trace.shares[~np.isnan(trace.shares[:, 0])]
    matching = [at for at, name in enumerate(trace.names) if search.casefold() in name.casefold()]
    if not len(known) or not matching:
        return Text(
            "No feature has that in its name." if len(known) else "Shares appear once labels do.", note=True
        )
    usual = dict(zip(trace.names, np.median(known, axis=0), strict=True))
    if (level := _mean_shares(view.before.totals)) is not None:
        usual |= dict(zip(view.series.names, level, strict=False))
    change = trace.shares - np.array(list(usual.values()))
    paged = sorted((i for i in view.incidents if i.severity == "critical"), key=lambda i: not i.resolved)
    blamed, spread = ({incident.feature: bool(incident.resolved) for incident in paged}, known.std(axis=0))
    shown = sorted(matching, key=lambda at: (blamed.get(trace.names[at], 2), -spread[at]))[:HEAT_ROWS]
    filled = np.flatnonzero(~np.isnan(change[:, 0]))
    cells = c.together(
        *(
            c.data(
                feature=trace.names[at],
                time=trace.edges[filled],
                until=trace.edges[filled + 1],
                change=change[filled, at],
            )
            for at in shown
        )
    )
    top = float(np.quantile(np.abs(change[filled][:, shown]), 0.97)) or 1.0
    scale = {"domain": [-top, 0, top], "range": c.DIVERGING, "clamp": True, "interpolate": "rgb"}
    legend = {
        "orient": "bottom",
        "gradientLength": 160,
        "gradientThickness": 8,
        "format": "+.2~g",
        "titleLimit": 260,
    }
    rect = c.mark(
        "rect",
        cells,
        x=_time_axis(view),
        x2={"field": "until"},
        y=c.category("feature", axis=GUTTER, scale={"paddingInner": 0.08}),
        color=c.number("change", "change in share of the loss", scale=scale, legend=legend),
    )
    which = (
        f" The {len(shown)} of {len(matching):,} that move most are shown."
        if len(matching) > len(shown)
        else ""
    )
    caption = f"Orange: the feature adds more to the loss than it did in the reference.{which}"
    return Chart(
        "Share of the loss, by feature",
        c.layers(rect, *_events(view, False), height=c.by_rows(len(shown))),
        caption,
    )


def _mean_shares(windows: Sequence[Window]) -> np.ndarray | None:
    """Each feature's mean share and, last, the base loss."""
    labelled = [window for window in windows if window.contributions is not None]
    table = [np.r_[window.contributions, window.base_loss] for window in labelled]
    return np.average(table, axis=0, weights=[window.labelled for window in labelled]) if table else None


def loss_change(view: View, half: bool = False) -> Block:
    """A waterfall from the earlier period's loss to the later one's."""
    levels = []
    for period in (view.before, view.after):
        if (level := _mean_shares(period.totals)) is None:
            return Text(f'"{period.name}" has no labels, so the loss cannot be compared.', note=True)
        levels.append(level)
    names, start = ([*view.series.names, "(mix of labels)"], (view.before.name, float(levels[0].sum())))
    spec = c.waterfall(names, levels[1] - levels[0], start, view.after.name, loss_name(view.series))
    caption = '"Mix of labels" is the change that would be there with no features at all.'
    return Chart("Where the change in loss comes from", spec, caption, half)


def groups_of(samples: Sequence[Inputs], column: int, most: int = 12) -> tuple[list[str], list[np.ndarray]]:
    """Names of a column's categories or ranges, shared by all samples, and each row's position."""
    values = [sample.values(column) for sample in samples]
    if samples[0].features[column].levels is not None:
        texts = [np.array(["(missing)" if v != v else str(v) for v in own]) for own in values]
        found, counts = np.unique(np.concatenate(texts), return_counts=True)
        names = found[np.argsort(-counts, kind="stable")[:most]].tolist()
        position = {name: at for at, name in enumerate(names)}
        return [*names, "(other)"], [np.array([position.get(t, len(names)) for t in own]) for own in texts]
    pooled = np.concatenate(values)
    pooled = pooled[np.isfinite(pooled)]
    edges = np.unique(pooled)
    names = [show(edge) for edge in edges[: most + 1]]
    if len(edges) > most:
        # Equal widths, so that a changed unit shows as a moved hump.
        low, high = np.quantile(pooled, [0.01, 0.99])
        edges = _round_steps(low, high, most) if high > low else edges[:1]
        names = [f"{show(edge)}+" for edge in edges]
    if len(set(names)) < len(names):
        names = [repr(float(edge)) for edge in edges]
    places = [np.maximum(np.searchsorted(edges, own, "right") - 1, 0) for own in values]
    return [*names, "(missing)"], [
        np.where(np.isnan(v), len(names), p) for v, p in zip(values, places, strict=True)
    ]


def _round_steps(low: float, high: float, most: int) -> np.ndarray:
    power = 10 ** np.floor(np.log10((high - low) / most))
    step = next(size * power for size in (1, 2, 2.5, 5, 10) if size * power * most >= high - low)
    return np.arange(np.floor(low / step), high / step) * step


def by_value(
    view: View,
    column: int,
    periods: Sequence[tuple[str, Rows]],
    values: Sequence[np.ndarray] | None,
    unit: str,
) -> c.Spec:
    """Bars by a column's value and period: the share of rows, or the mean of `values`."""
    names, places = groups_of([rows.inputs for _, rows in periods], column)
    counts = [np.bincount(own, minlength=len(names)) for own in places]
    used, parts = np.flatnonzero(np.sum(counts, axis=0)), []
    for index, (period, rows) in enumerate(periods):
        height = counts[index] / len(rows)
        if values is not None:
            sums = np.bincount(places[index], values[index], len(names))
            height = sums / np.where(counts[index] >= 5, counts[index], np.nan)
        parts.append(
            c.data(group=np.array(names)[used], value=height[used], period=period, rows=counts[index][used])
        )
    bar = c.mark(
        "bar",
        c.together(*parts),
        x=c.category(
            "group",
            axis={"labelAngle": -40, "labelLimit": 80},
            scale={"domain": np.array(names)[used].tolist()},
        ),
        xOffset=c.category("period"),
        y=c.number("value", unit, zero=True, axis={"format": ".0%"} if values is None else {}),
        color=c.category("period"),
    )
    return c.layers(bar, height=170)


def feature_close_up(view: View, column: int) -> list[Block]:
    """A column before and after: its values, what the model makes of them, and what then happened."""
    name, periods = view.series.features[column].name, view.periods()
    owner = view.series.feature_of_column[column]
    pushes = [rows.explained.shap[:, owner, view.focus] for _, rows in periods]
    blocks: list[Block] = [
        Chart(
            f"Values of {name}",
            by_value(view, column, periods, None, "share of rows"),
            "A changed unit moves the whole hump; swapped categories trade heights.",
            half=True,
        ),
        Chart(
            f"The model's response to {name}",
            by_value(view, column, periods, pushes, f"SHAP value ({view.output_unit})"),
            "How far each value pushes the prediction.",
            half=True,
        ),
    ]
    labelled = [(period, rows[rows.has_label]) for period, rows in periods if rows.has_label.any()]
    if labelled:
        shares = [view.shares(rows)[:, owner] for _, rows in labelled]
        residual = view.series.baseline.loss.residual
        errors = [residual(rows.explained.output, rows.label)[:, view.focus] for _, rows in labelled]
        blocks += [
            Chart(
                f"Share of the loss, by {name}",
                by_value(view, column, labelled, shares, "mean share"),
                "Above zero, this value makes predictions worse.",
                half=True,
            ),
            Chart(
                f"Error, by {name}",
                by_value(view, column, labelled, errors, "actual less predicted"),
                "Near zero while the value means what the model learnt.",
                half=True,
            ),
        ]
    return blocks


def worst_rows(view: View, rows: Rows, badness: np.ndarray, column: int, title: str, measure: str) -> Table:
    classes, loss = view.series.labels.classes, view.series.baseline.loss
    prediction, values = (loss.prediction(rows.explained.output)[:, view.focus], rows.inputs.values(column))
    body = [
        [
            view.row_link(rows, at),
            values[at],
            prediction[at],
            rows.label[at] if classes is None or np.isnan(rows.label[at]) else classes[int(rows.label[at])],
            badness[at],
        ]
        for at in np.argsort(-badness, kind="stable")[:8]
    ]
    return Table(["row", view.series.features[column].name, view.target, "label", measure], body, title)


def incident_table(incidents: Sequence[Incident], windowing: Windowing, title: str = "") -> Table:
    """Open ones first, the gravest first."""
    ordered = sorted(
        incidents, key=lambda i: (bool(i.resolved), -SEVERITIES.index(i.severity), -i.detected.timestamp())
    )
    rows = [
        [
            Link(f"#{incident.id}", f"/incidents/{incident.id}"),
            incident.severity,
            f"ended {windowing.show(incident.resolved)}" if incident.resolved else "open",
            incident.summary,
        ]
        for incident in ordered
    ]
    return Table(["incident", "severity", "state", "what happened"], rows, title)
