"""The attribution check inside each segment, for faults too local to show overall."""

from dataclasses import replace

import numpy as np

from monitor.core.errors import NoVerdict
from monitor.core.faults import SAME_ONSET, find_faults
from monitor.core.history import History
from monitor.core.incidents import Finding
from monitor_plugins.checks.loss_attribution import LossAttribution


class Segments(LossAttribution, frozen=True):
    """Looks at each value of the monitor's `segments` columns. Quiet about faults seen overall."""

    def evaluate(self, history: History) -> list[Finding]:
        last = history.windows[-1].groups
        segments = [
            (column, value) for column in history.segments for value in last.get(column, {})
        ]
        # Each further segment is another chance of a false alarm.
        threshold = float(np.sqrt(self.threshold**2 + 2 * np.log(1 + len(segments))))
        unjudged, findings = dict(history.open), []
        paged = [
            i for i in history.incidents if i.severity == "critical" and "signals" in i.evidence
        ]
        taken = [(i.feature, i.onset) for i in paged if not i.resolved]
        for column, value in segments:
            name = f"{column}={value}"
            earlier = [incident for incident in history.own if incident.segment == name]
            # Faults seen overall that are over, or accepted, are settled for each segment too.
            earlier += [i for i in paged if i.resolved and i.segment is None]
            try:
                found = find_faults(
                    history.within(column, value), earlier, threshold, self.min_loss_change
                )
            except NoVerdict:
                continue
            unjudged = {key: one for key, one in unjudged.items() if one.segment != name}
            for finding in found:
                feature = finding.culprits[0].feature if finding.culprits else ""
                if finding.key not in history.open:
                    near = SAME_ONSET * history.windowing.size
                    if any(
                        feature == other or abs(finding.onset - at) <= near for other, at in taken
                    ):
                        continue
                    taken.append((feature, finding.onset))
                    finding = replace(finding, key=f"{name} {finding.key}", segment=name)
                prefix = f"In {name}: "
                findings.append(
                    replace(finding, summary=prefix + finding.summary.removeprefix(prefix))
                )
        return findings + [incident.as_finding() for incident in unjudged.values()]
