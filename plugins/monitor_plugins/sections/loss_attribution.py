"""The loss over time, and which features it came from."""

from typing import ClassVar

import numpy as np

from monitor.contracts import Section
from monitor.core import figures
from monitor.core.blocks import Block
from monitor.core.errors import NotApplicable
from monitor.core.view import View


class LossAttribution(Section, frozen=True):
    title: ClassVar[str] = "Loss attribution"

    def build(self, view: View) -> list[Block]:
        trace, unit = view.trace, figures.loss_name(view.series)
        if not np.isfinite(trace.loss).any():
            raise NotApplicable("The loss needs labels, and none have arrived.")
        blocks = [figures.over_time(view, "Overall loss", trace.loss, unit), figures.heat_map(view)]
        paged = [i.feature for i in view.incidents if i.severity == "critical" and i.feature in trace.names]
        for name in list(dict.fromkeys(paged))[:3]:
            blocks.append(figures.over_time(view, f"Share of the loss from {name}", trace.share(name), unit))
        return [*blocks, figures.loss_change(view)]
