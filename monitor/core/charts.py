"""Small builders of Vega-Lite specs.

Field names are always ours. Users' text appears only as data and in titles.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from monitor.core.blocks import Block, Chart, Text

Spec = dict[str, Any]

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
BLUE, ORANGE, GREY, INK = "#0072B2", "#D55E00", "#8a94a0", "#1f2933"
PALETTE = [BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", INK]
DIVERGING = [BLUE, "#f4f4f2", ORANGE]
HEAT_LEGEND = {
    "orient": "bottom",
    "gradientLength": 160,
    "gradientThickness": 8,
    "format": "+.2~g",
    "titleLimit": 260,
}
# Long names differ anywhere, and often only at their end. So they are wrapped, and lose their middle last.
LINE = 24
WRAPPED = (
    f"length(@) <= {LINE} ? @ : length(@) <= {2 * LINE} "
    "? [slice(@, 0, ceil(length(@) / 2)), slice(@, ceil(length(@) / 2))] "
    f": [slice(@, 0, {LINE}) + '\N{HORIZONTAL ELLIPSIS}', slice(@, -{LINE})]"
).replace("@", "datum.label")
THEME = {
    "background": "white",
    "font": "Inter, Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "labelColor": "#52606d",
        "titleColor": "#52606d",
        "titleFontWeight": "normal",
        "labelFontSize": 11,
        "gridColor": "#eceff2",
        "domainColor": "#cbd2d9",
        "tickColor": "#cbd2d9",
        "labelLimit": 150,
    },
    "axisYDiscrete": {
        "labelExpr": WRAPPED,
        "labelLimit": 200,
        "labelLineHeight": 11,
        "labelOffset": {"expr": f"length(datum.label) > {LINE} ? -5 : 0"},
    },
    "axisQuantitative": {"tickCount": 5},
    "legend": {"orient": "top", "labelLimit": 260, "titleFontWeight": "normal", "columnPadding": 12},
    "range": {"category": PALETTE},
}


def data(**columns: Any) -> Spec:
    """Inline data from equally long columns; a single value is repeated."""
    lists = {name: np.asarray(value).tolist() if np.ndim(value) else None for name, value in columns.items()}
    length = max((len(column) for column in lists.values() if column is not None), default=1)
    full = [[columns[name]] * length if column is None else column for name, column in lists.items()]
    return {"values": [dict(zip(columns, map(_short, row), strict=True)) for row in zip(*full, strict=True)]}


def together(*parts: Spec) -> Spec:
    return {"values": [row for part in parts for row in part["values"]]}


def _short(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return float(f"{value:.7g}") if np.isfinite(value) else None


def number(field: str, title: str | None, zero: bool = False, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, "scale": {"zero": zero}, **more}


def category(field: str, title: str | None = None, **more: Any) -> Spec:
    """In the order of the data."""
    return {"field": field, "type": "nominal", "title": title, "sort": None, **more}


def time(field: str = "time", **more: Any) -> Spec:
    """For times from `Trace.clock`, which are already on the monitor's wall clock."""
    axis: Spec = {"grid": False, "labelOverlap": True, "labelSeparation": 12, "labelFlush": True}
    clock = dict.fromkeys(("seconds", "minutes", "hours"), "%b %d %H:%M")
    axis["format"] = clock | {"date": "%b %d", "week": "%b %d", "month": "%b", "quarter": "%b"}
    return {"field": field, "type": "temporal", "title": None, "scale": {"type": "utc"}, "axis": axis, **more}


def mark(kind: str, values: Spec | None, style: Spec | None = None, **encoding: Any) -> Spec:
    layer = {"mark": {"type": kind, "tooltip": True, **(style or {})}, "encoding": encoding}
    return layer if values is None else {"data": values, **layer}


def band(values: Spec, x: Spec, title: str, style: Spec, kind: str = "area", zero: bool = False) -> Spec:
    """From `low` to `high`."""
    return mark(kind, values, style, x=x, y=number("low", title, zero), y2={"field": "high"})


def layers(*parts: Spec, height: int = 200) -> Spec:
    return {"layer": list(parts), "height": height}


def by_rows(count: int) -> int:
    """The height of a chart with one line per name."""
    return max(48, 24 * count)


def lines(values: Spec, x: Spec, y_title: str, *extra: Spec, height: int = 200, zero: bool = False) -> Spec:
    """One line per `name`, of `value`."""
    names = {row["name"] for row in values["values"]}
    colour = category("name", legend={"columns": 4} if len(names) > 1 else None)
    known = np.array([False, *(row["value"] is not None for row in values["values"]), False])
    # A line does not show a value that has no neighbour.
    dots = known.sum() <= 30 * len(names) or (known[1:-1] & ~known[:-2] & ~known[2:]).any()
    style = {
        "strokeWidth": 1.7 if len(values["values"]) <= 120 * len(names) else 1.1,
        "point": {"size": 18} if dots else False,
    }
    line = mark("line", values, style, x=x, y=number("value", y_title, zero), color=colour)
    return layers(*extra, line, height=height)


def bars(names: Sequence[str], title: str, **series: Any) -> Spec:
    """Horizontal bars; several series stand side by side."""
    values = together(*(data(name=names, value=lengths, series=label) for label, lengths in series.items()))
    many = len(series) > 1
    encoding = {"color": category("series", legend={} if many else None)}
    encoding |= {"yOffset": category("series")} if many else {}
    bar = mark("bar", values, x=number("value", title, zero=True), y=category("name"), **encoding)
    return layers(bar, height=by_rows(len(names)) * (2 + len(series)) // 3)


def matrix(
    rows: Sequence[str], columns: Sequence[str], values: np.ndarray, title: str, signed: bool = False
) -> Spec:
    """A heat map with the number written in each cell."""
    top = float(np.nanmax(np.abs(values), initial=0)) or 1.0
    cells = data(
        row=np.repeat(rows, len(columns)),
        column=np.tile(columns, len(rows)),
        value=values.ravel(),
        dark=np.abs(values.ravel()) > 0.6 * top,
    )
    place = {"x": category("column", axis={"labelAngle": -30 * (len(columns) > 4)}), "y": category("row")}
    scale = (
        {"domain": [-top, 0, top], "range": DIVERGING}
        if signed
        else {"domain": [0, top], "range": ["#f4f8fb", BLUE]}
    )
    colour = number("value", title, scale=scale | {"interpolate": "rgb"}, legend=None)
    label = {"field": "value", "format": ",.0f" if top >= 20 else ".2f"}
    ink = {"condition": {"test": "datum.dark", "value": "white"}, "value": INK}
    return layers(
        mark("rect", cells, {"stroke": "white"}, color=colour, **place),
        mark("text", cells, {"fontSize": 11}, text=label, color=ink, **place),
        height=max(90, 26 * len(rows)),
    )


def waterfall(
    names: Sequence[str], steps: np.ndarray, start: tuple[str, float], end: str, title: str, most: int = 8
) -> Spec:
    """From a starting level, step by step, largest first. The small steps are added together."""
    order = np.argsort(-np.abs(steps), kind="stable")
    labels, sizes = [names[at] for at in order[:most]], steps[order[:most]]
    if len(order) > most:
        labels = [*labels, f"({len(order) - most} others)"]
        sizes = np.r_[sizes, steps[order[most:]].sum()]
    levels = start[1] + np.r_[0, np.cumsum(sizes)]
    ends = [f"({start[0]})", f"({end})"]
    y = category("name", scale={"domain": [ends[0], *labels, ends[1]]})
    moves = data(
        name=labels,
        start=levels[:-1],
        stop=levels[1:],
        right=np.maximum(levels[:-1], levels[1:]),
        change=[f"{size:+.3g}" for size in sizes],
        up=sizes > 0,
    )
    totals = data(name=ends, right=levels[[0, -1]], change=[f"{levels[at]:.4g}" for at in (0, -1)])
    spread = float(np.ptp(levels)) or 1.0
    domain = [float(levels.min()) - 0.04 * spread, float(levels.max()) + 0.25 * spread]
    x = number("start", title, scale={"domain": domain, "nice": False, "zero": False})
    colour = {"condition": {"test": "datum.up", "value": ORANGE}, "value": BLUE}
    written = {"align": "left", "dx": 5, "fontSize": 11, "color": INK}
    return layers(
        mark("bar", moves, x=x, x2={"field": "stop"}, y=y, color=colour),
        mark("tick", totals, {"color": INK, "thickness": 3, "opacity": 1}, x=x | {"field": "right"}, y=y),
        mark(
            "text", together(moves, totals), written, x=x | {"field": "right"}, y=y, text={"field": "change"}
        ),
        height=by_rows(len(labels) + 2),
    )


def zero_line(channel: str = "y") -> Spec:
    place = {channel: {"field": "at", "type": "quantitative"}}
    return mark("rule", data(at=0), {"color": GREY, "tooltip": False}, **place)


def markers(events: Sequence[tuple[int, str]], colour: str, written: bool) -> list[Spec]:
    """Upright lines on a time axis, from (time, label)."""
    if not events:
        return []
    times, labels = zip(*events, strict=True)
    values = data(time=times, event=labels)
    rule = mark("rule", values, {"color": colour, "strokeDash": [4, 3]}, x=time(), tooltip={"field": "event"})
    style = {"color": colour, "align": "center", "baseline": "bottom", "fontSize": 11, "limit": 130}
    text = mark("text", values, style, x=time(), y={"value": -2}, text={"field": "event"})
    return [rule, text] if written and len(set(labels)) == len(labels) <= 3 else [rule]


def without_blanks(blocks: Sequence[Block]) -> list[Block]:
    """A chart with nothing to draw becomes a line that says so."""
    return [
        Text(f"{one.title}: there is nothing to draw.", note=True)
        if isinstance(one, Chart) and _is_blank(one.spec)
        else one
        for one in blocks
    ]


def _is_blank(spec: Spec) -> bool:
    layers = [spec | layer for layer in spec.get("layer", [{}])]
    # Marks of events and levels have a place on one axis alone.
    fields = [[layer.get("encoding", {}).get(axis, {}).get("field") for axis in "xy"] for layer in layers]
    placed = [(layer, both) for layer, both in zip(layers, fields, strict=True) if all(both)]
    return bool(placed) and not any(
        None not in (row.get(x, 0), row.get(y, 0))
        for layer, (x, y) in placed
        for row in layer.get("data", {}).get("values", [{}])
    )


def with_safe_titles(spec: Spec) -> Spec:
    """Vega-Lite pastes a field's title into the code of its tooltip, and escapes only the quotes.

    So the field gets an escaped title, and its axis or legend, which draws text as it is, the plain one.
    """
    if "layer" in spec:
        spec = spec | {"layer": [with_safe_titles(layer) for layer in spec["layer"]]}
    if "encoding" in spec:
        spec = spec | {"encoding": {name: _safe(name, field) for name, field in spec["encoding"].items()}}
    return spec


def _safe(channel: str, field: Any) -> Any:
    if isinstance(field, list):
        return [_safe(channel, one) for one in field]
    title = field and field.get("title")
    if not isinstance(title, str):
        return field
    escaped = re.sub(r"\s", " ", title).replace("\\", "\\\\")
    guide = "axis" if channel in ("x", "y") else "legend"
    if escaped != title and (drawn := field.get(guide, {})) is not None:
        field = field | {guide: {"title": title} | drawn}
    return field | {"title": escaped}
