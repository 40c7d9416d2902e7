"""Where the model is wrong."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart
from monitor.core.figures import by_value, tables
from monitor.core.rows import Rows
from monitor.core.view import View
from monitor.core.windowing import from_micros

UNIT = "actual less predicted"


class Residuals(Section, frozen=True):
    title: ClassVar[str] = "Residuals"

    features: int = Field(2, ge=0, description="How many are shown.")

    def build(self, view: View) -> list[Block]:
        rows, periods = view.after.labelled, view.periods(labelled=True)
        prediction, error = _errors(view, rows)
        times = np.array([view.trace.clock(from_micros(time)) for time in rows.time])
        caption = "The line is the mean, which should stay at zero. The bands hold 50% and 80% of rows."
        blocks: list[Block] = [
            Chart(
                "Against the prediction",
                _bands(prediction, error, c.number("x", view.target)),
                caption,
                half=True,
            ),
            Chart("Over time", _bands(times, error, c.time("x")), half=True),
        ]
        columns = view.top_columns(max(self.features, 1))
        for column in columns[: self.features]:
            feature, values = view.series.features[column], rows.inputs.matrix[:, column]
            if feature.levels is None and np.isfinite(values).any():
                known = np.isfinite(values)
                spec = _bands(values[known], error[known], c.number("x", feature.name))
            else:
                spec = by_value.bars(column, periods, [_errors(view, own)[1] for _, own in periods], UNIT)
            blocks.append(Chart(f"Against {feature.name}", spec, half=True))
        return [
            *blocks,
            tables.worst_rows(
                view, rows, view.loss(rows), columns[0], "The worst rows of the sample", "loss"
            ),
        ]


def _errors(view: View, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    prediction, outcome = view.outcomes(rows)
    return prediction, outcome - prediction


def _bands(along: np.ndarray, error: np.ndarray, x: c.Spec) -> c.Spec:
    edges = np.unique(np.quantile(along, np.linspace(0, 1, min(13, len(along) // 20 + 2))[1:]))
    place = np.searchsorted(edges, along)
    groups = [place == at for at in np.unique(place)]
    a, b, d, e = np.array([np.quantile(error[own], [0.1, 0.25, 0.75, 0.9]) for own in groups]).T
    values = c.data(
        x=[round(along[own].mean()) if along.dtype.kind == "i" else along[own].mean() for own in groups],
        mean=[error[own].mean() for own in groups],
        p10=a,
        p25=b,
        p75=d,
        p90=e,
    )
    shade = {"color": c.BLUE, "opacity": 0.15}
    bands = [
        c.mark("area", values, shade, x=x, y=c.number(low, UNIT), y2={"field": high})
        for low, high in (("p10", "p90"), ("p25", "p75"))
    ]
    return c.layers(
        *bands,
        c.zero_line(),
        c.mark("line", values, {"color": c.BLUE, "point": True}, x=x, y=c.number("mean", UNIT)),
        height=170,
    )
