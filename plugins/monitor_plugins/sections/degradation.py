"""Whether the loss is creeping up, and when it would reach a limit."""

from datetime import timedelta
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy import stats

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Text, show
from monitor.core.errors import NotApplicable
from monitor.core.view import View
from monitor.core.window import pooled

MIN_POINTS = 10
FURTHEST_DAYS = 3650


class Degradation(Section, frozen=True):
    title: ClassVar[str] = "Degradation"

    limit: float | None = Field(None, description="Default: 20% above the reference's loss.")

    def build(self, view: View) -> list[Block]:
        trace = view.trace
        since = view.versions[-1][0] if view.versions else trace.starts[0]
        known = np.isfinite(trace.loss) & (trace.times >= trace.clock(since))
        if known.sum() < MIN_POINTS:
            raise NotApplicable(f"A trend needs {MIN_POINTS} windows with labels.")
        times, loss = trace.times[known], trace.loss[known]
        days = (times - times[-1]) / 86_400_000
        fit = stats.linregress(days, loss)
        rest = loss - fit.intercept - fit.slope * days
        # Windows that resemble their neighbours count as fewer.
        carry = float(np.clip(rest[1:] @ rest[:-1] / (rest @ rest or 1), 0, 0.9))
        effective = max(len(loss) * (1 - carry) / (1 + carry), 4)
        margin = stats.t.ppf(0.975, effective - 2) * fit.stderr * np.sqrt(len(loss) / effective)
        limit = (
            self.limit
            if self.limit is not None
            else 1.2 * (pooled(view.before.windows, "loss") or loss[:MIN_POINTS].mean())
        )

        def date(slope: float) -> str:
            wait = days.mean() + (limit - loss.mean()) / slope
            last = trace.starts[np.flatnonzero(known)[-1]]
            return (
                f"{last + timedelta(days=max(wait, 0)):%Y-%m-%d}"
                if wait < FURTHEST_DAYS
                else "more than ten years from now"
            )

        sentence = (
            f"The loss changes by {30 * fit.slope:+.3g} every 30 days (95% interval "
            f"{30 * (fit.slope - margin):+.3g} to {30 * (fit.slope + margin):+.3g}). "
        )
        if fit.intercept >= limit:
            sentence += f"The trend is already past the limit of {show(limit)}."
        elif fit.slope - margin <= 0:
            sentence += f"That is no clear rise, so no date is given for the limit of {show(limit)}."
        else:
            sentence += (
                f"At that rate it reaches the limit of {show(limit)} on {date(fit.slope)} "
                f"(between {date(fit.slope + margin)} and {date(fit.slope - margin)})."
            )
        ahead = np.linspace(days[0], -days[0] / 3, 30)
        line, spread = (
            fit.intercept + fit.slope * ahead,
            margin * np.sqrt(days.var() + (ahead - days.mean()) ** 2),
        )
        trend = c.data(
            time=(times[-1] + ahead * 86_400_000).astype(int),
            value=line,
            low=line - spread,
            high=line + spread,
        )
        y = c.number("value", view.series.baseline.loss.title)
        spec = c.layers(
            c.mark("circle", c.data(time=times, value=loss), {"color": c.BLUE, "size": 18}, x=c.time(), y=y),
            c.mark(
                "area",
                trend,
                {"color": c.GREY, "opacity": 0.25},
                x=c.time(),
                y=y | {"field": "low"},
                y2={"field": "high"},
            ),
            c.mark("line", trend, {"color": c.INK}, x=c.time(), y=y),
            c.mark("rule", c.data(value=limit), {"color": c.ORANGE, "strokeDash": [4, 3]}, y=y),
        )
        caption = (
            "The dashed line is the limit. A straight line misleads after a sudden fault or across seasons."
        )
        return [Text(sentence), Chart("Trend of the loss", spec, caption)]
