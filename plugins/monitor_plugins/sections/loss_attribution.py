"""The loss over time, and which features it came from."""

import numpy as np

from monitor.contracts import Section
from monitor.core.blocks import Block
from monitor.core.errors import NotApplicable
from monitor.core.presentation import by_time
from monitor.core.presentation.view import View


class LossAttribution(Section, frozen=True):
    title = "Loss attribution"

    def build(self, view: View) -> list[Block]:
        if not np.isfinite(view.trace.loss).any():
            raise NotApplicable("The loss needs labels, and none have arrived.")
        paged = dict.fromkeys(i.feature for i in view.incidents if i.severity == "critical")
        culprits = [by_time.loss_contribution(view, name) for name in paged if name in view.trace.names][:3]
        return [by_time.overall_loss(view), by_time.heat_map(view), *culprits, by_time.loss_change(view)]
