"""The page: a feature is hurting the model. The method is in docs/detection.md."""

from pydantic import Field

from monitor.contracts import Check
from monitor.core.faults import find_faults
from monitor.core.history import History
from monitor.core.incidents import Finding


class LossAttribution(Check, frozen=True):
    """Names the feature whose share of the loss rose because it broke or lost its meaning."""

    threshold: float = Field(
        4.4, ge=3, description="Score needed; it rises with the feature count."
    )
    min_loss_change: float = Field(
        0.005, ge=0, description="Least rise in a feature's share, as a part of the usual loss."
    )

    def evaluate(self, history: History) -> list[Finding]:
        findings = find_faults(history, history.own, self.threshold, self.min_loss_change)
        # A fault that has paged for its segment does not page again when it shows overall.
        paged = {i.feature for i in history.incidents if i.segment and not i.resolved}
        return [
            finding
            for finding in findings
            if finding.key in history.open
            or not finding.culprits
            or finding.culprits[0].feature not in paged
        ]
