"""Whether the loss is creeping up, and when it would reach a limit."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from pydantic import Field
from scipy import stats

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Text, show
from monitor.core.errors import NotApplicable
from monitor.core.presentation.view import View

MIN_POINTS = 10
FURTHEST_DAYS = 3650
DAY_MILLISECONDS = 86_400_000


class Degradation(Section, frozen=True):
    title = "Degradation"
    limit: float | None = Field(None, description="Default: 20% above the reference's loss.")

    def build(self, view: View) -> list[Block]:
        trace = view.trace
        known = np.flatnonzero(np.isfinite(trace.loss) & view.in_period)
        if len(known) < MIN_POINTS:
            raise NotApplicable(f"A trend needs {MIN_POINTS} windows with labels. Choose a longer period.")
        times, loss = trace.times[known], trace.loss[known]
        trend = _fit((times - times[-1]) / DAY_MILLISECONDS, loss)
        usual = view.before.figures.loss or loss[:MIN_POINTS].mean()
        limit = 1.2 * usual if self.limit is None else self.limit
        return [
            Text(_outlook(trend, limit, trace.starts[known[-1]].astimezone(view.windowing.zone))),
            _chart(view, trend, limit, times, loss),
        ]


@dataclass(frozen=True)
class Trend:
    days: np.ndarray  # of the points; the last is 0
    now: float
    slope: float  # a day
    margin: float  # of the slope, at 95%


def _fit(days: np.ndarray, loss: np.ndarray) -> Trend:
    fit = stats.linregress(days, loss)
    residual = loss - fit.intercept - fit.slope * days
    # Windows that resemble their neighbours count as fewer.
    autocorr = float(np.clip(residual[1:] @ residual[:-1] / (residual @ residual or 1), 0, 0.9))
    effective = max(len(loss) * (1 - autocorr) / (1 + autocorr), 4)
    margin = stats.t.ppf(0.975, effective - 2) * fit.stderr * np.sqrt(len(loss) / effective)
    return Trend(days, fit.intercept, fit.slope, margin)


def _outlook(trend: Trend, limit: float, last: datetime) -> str:
    slowest, fastest = trend.slope - trend.margin, trend.slope + trend.margin
    rate = (
        f"The loss changes by {30 * trend.slope:+.3g} every 30 days "
        f"(95% interval {30 * slowest:+.3g} to {30 * fastest:+.3g})."
    )
    if trend.now >= limit:
        return f"{rate} The trend is already past the limit of {show(limit)}."
    if slowest <= 0:
        return f"{rate} That is no clear rise, so no date is given for the limit of {show(limit)}."

    def date(slope: float) -> str:
        middle = trend.days.mean()  # Lines of every slope pass through the mean.
        wait = middle + (limit - trend.now - trend.slope * middle) / slope
        if wait >= FURTHEST_DAYS:
            return "more than ten years from now"
        return f"{last + timedelta(days=max(wait, 0)):%Y-%m-%d}"

    return (
        f"{rate} At that rate it reaches the limit of {show(limit)} on {date(trend.slope)} "
        f"(between {date(fastest)} and {date(slowest)})."
    )


def _chart(view: View, trend: Trend, limit: float, times: np.ndarray, loss: np.ndarray) -> Chart:
    days = np.linspace(trend.days[0], -trend.days[0] / 3, 30)
    line = trend.now + trend.slope * days
    spread = trend.margin * np.sqrt(trend.days.var() + (days - trend.days.mean()) ** 2)
    ahead = (times[-1] + days * DAY_MILLISECONDS).astype(int)
    values = c.data(time=ahead, value=line, low=line - spread, high=line + spread)
    x = c.time()
    y = c.number("value", view.series.baseline.loss.title)
    spec = c.layers(
        c.mark("circle", c.data(time=times, value=loss), {"color": c.BLUE, "size": 18}, x=x, y=y),
        c.band(values, x, y["title"], {"color": c.GREY, "opacity": 0.25}),
        c.mark("line", values, {"color": c.INK}, x=x, y=y),
        c.mark("rule", c.data(value=limit), {"color": c.ORANGE, "strokeDash": [4, 3]}, y=y),
    )
    caption = "The dashed line is the limit. A straight line misleads after a sudden fault or across seasons."
    return Chart("Trend of the loss", spec, caption)
