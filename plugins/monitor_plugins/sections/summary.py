"""The period in plain sentences."""

from collections.abc import Iterator

import numpy as np

from monitor.contracts import Section
from monitor.core.blocks import Block, Facts, Text, show
from monitor.core.incidents import Incident
from monitor.core.presentation.view import View
from monitor.core.stats.label_caveats import caveats
from monitor.core.stats.window import pooled


class Summary(Section, frozen=True):
    title = "Summary"

    def build(self, view: View) -> list[Block]:
        windows, metric = view.after.totals, view.series.baseline.loss.headline_metrics[0]
        pages = [one for one in view.incidents if one.severity == "critical" and not one.resolved]
        facts = [
            ("Predictions", sum(window.rows for window in windows)),
            ("Loss", pooled(windows, "loss")),
            (f"{metric.upper()}, mean of windows", pooled(windows, metric)),
            ("Open pages", len(pages)),
        ]
        return [
            Facts([(label, show(value)) for label, value in facts]),
            *(Text(caveat, note=True) for caveat in caveats(windows)),
            Text(" ".join(_of_incidents(view, pages))),
            Text(" ".join(_of_figures(view))),
        ]


def _of_incidents(view: View, pages: list[Incident]) -> Iterator[str]:
    if pages:
        yield "The model is being hurt."
        yield from (incident.summary for incident in pages[:3])
    elif any(window.labelled for window in view.after.totals):
        yield "No page is open."
    else:
        yield "No labels have arrived for this period, so harm cannot be measured yet."
    if warnings := sum(one.severity == "warning" and not one.resolved for one in view.incidents):
        yield f"Warnings that still need a look: {warnings}."
    if ended := sum(one.severity != "info" and bool(one.resolved) for one in view.incidents):
        yield f"Incidents that ended in this period: {ended}."
    if view.status.error:
        yield f"The monitor's last poll failed: {view.status.error}"


def _of_figures(view: View) -> Iterator[str]:
    windows, trace = view.after.totals, view.trace
    rows, labelled = sum(w.rows for w in windows), sum(w.labelled for w in windows)
    model = f"Version {view.series.version}" if view.series.version else "The model"
    yield f"{model} made {rows:,} predictions, and {labelled / max(rows, 1):.0%} of them have a label."
    loss, usual = pooled(windows, "loss"), pooled(view.before.windows, "loss")
    if loss is not None and usual:
        change = f"{loss / usual - 1:+.0%}"
        yield f"Mean loss was {show(loss)}, against {show(usual)} in the {view.before.title} ({change})."
    earlier = trace.loss[[start < view.span[0] for start in trace.starts[:-1]]]
    if np.isfinite(earlier).sum() > 5:
        low, high = np.nanquantile(earlier, [0.1, 0.9])
        yield f"In the time before, it mostly lay between {show(low)} and {show(high)}."
