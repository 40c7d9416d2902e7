"""The page: a feature is hurting the model. The method is in docs/detection.md."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from monitor.contracts import Check
from monitor.core.detection.faults import find_faults, is_known
from monitor.core.history import History
from monitor.core.incidents import Finding


class LossAttribution(Check, frozen=True):
    """Names the feature whose share of the loss rose because it broke or lost its meaning."""

    threshold: float = Field(4.4, ge=3, description="Score needed; it rises with the feature count.")
    min_loss_change: float = Field(
        0.005, ge=0, description="Least rise in a feature's share, as a part of the usual loss."
    )

    def evaluate(self, history: History) -> list[Finding]:
        findings = find_faults(history, history.check_incidents, self.threshold, self.min_loss_change)
        # A fault that has paged for its segment does not page again when it shows overall.
        local = [i for i in history.incidents if i.segment and not i.resolved]
        return [
            _located(finding, history)
            for finding in findings
            if finding.key in history.open or not is_known(finding, local, history)
        ]


def _located(finding: Finding, history: History) -> Finding:
    """Name the segment, if one with under half of the rows bears most of the cost."""
    change = finding.loss_change
    if not change or change < 0:
        return finding
    feature, last = list(history.model.names).index(finding.feature), history.windows[-1]
    for column in history.segments:
        for value, group in last.groups.get(column, {}).items():
            own = [w for w in history.within(column, value).windows if w.contributions is not None]
            shares = np.array([w.contributions[feature] for w in own if w.contributions is not None])
            since = np.array([w.start >= finding.onset for w in own])
            part = group.rows / last.rows
            if part < 0.5 and since.any() and not since.all():
                rise = shares[since].mean() - shares[~since].mean()
                if part * rise > 0.8 * change:
                    note = f" It lies mostly in {column}={value}."
                    return replace(finding, summary=finding.summary.removesuffix(note) + note)
    return finding
