"""The period in plain sentences."""

from typing import ClassVar

import numpy as np

from monitor.contracts import Section
from monitor.core.blocks import Block, Facts, Text, show
from monitor.core.view import View
from monitor.core.window import pooled


class Summary(Section, frozen=True):
    title: ClassVar[str] = "Summary"

    def build(self, view: View) -> list[Block]:
        trace, name = view.trace, view.series.baseline.loss.headline_metrics[0]
        recent = np.array([start >= view.span[0] for start in trace.starts[:-1]])
        windows, sentences = view.after.totals, []
        rows, labelled = sum(w.rows for w in windows), sum(w.labelled for w in windows)
        loss, usual = pooled(windows, "loss"), pooled(view.before.windows, "loss")
        still_open = [incident for incident in view.incidents if not incident.resolved]
        pages = [incident for incident in still_open if incident.severity == "critical"]
        if pages:
            sentences += ["The model is being hurt.", *(incident.summary for incident in pages[:3])]
        else:
            sentences.append(
                "Nothing shows that the model is being hurt."
                if labelled
                else "No labels have arrived for this period, so harm cannot be measured yet."
            )
        warnings = sum(incident.severity == "warning" for incident in still_open)
        ended = sum(bool(i.resolved) and i.severity != "info" for i in view.incidents)
        sentences += [f"Warnings that still need a look: {warnings}."] * bool(warnings)
        sentences += [f"Incidents that ended in this period: {ended}."] * bool(ended)
        sentences += [f"The monitor's last poll failed: {view.status.error}"] * bool(view.status.error)
        second = (
            f"The model made {rows:,} predictions, and {labelled / max(rows, 1):.0%} of them have a label."
        )
        if loss is not None and usual:
            second += (
                f" Mean loss was {show(loss)}, against {show(usual)} "
                f"in the {view.before.name} ({loss / usual - 1:+.0%})."
            )
        if np.isfinite(earlier := trace.loss[~recent]).sum() > 5:
            low, high = np.nanquantile(earlier, [0.1, 0.9])
            second += f" In the time before, it mostly lay between {show(low)} and {show(high)}."
        facts = [
            ("Predictions", rows),
            ("Loss", loss),
            (f"{name.upper()}, mean of windows", pooled(windows, name)),
            ("Open pages", len(pages)),
        ]
        return [
            Facts([(label, show(value)) for label, value in facts]),
            Text(" ".join(sentences)),
            Text(second),
        ]
