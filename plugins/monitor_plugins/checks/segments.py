"""The attribution check inside each segment, for faults too local to show overall."""

from dataclasses import replace

import numpy as np

from monitor.core.detection.faults import find_faults, is_known
from monitor.core.errors import NoVerdict
from monitor.core.history import History
from monitor.core.incidents import Finding
from monitor_plugins.checks.loss_attribution import LossAttribution

# Windows that the overall check gets to claim a fault, since a wide one can show first in a part.
HEAD_START = 5


class Segments(LossAttribution, frozen=True):
    """Looks at each value of the monitor's `segments` columns. Quiet about faults seen overall."""

    def evaluate(self, history: History) -> list[Finding]:
        last = history.windows[-1]
        segments = [(c, value) for c in history.segments for value in last.groups.get(c, {})]
        # Each further segment is another chance of a false alarm.
        threshold = float(np.sqrt(self.threshold**2 + 2 * np.log(1 + len(segments))))
        faults = [incident for incident in history.incidents if "signals" in incident.evidence]
        known: list[Finding] = [incident for incident in faults if not incident.resolved]
        # Faults seen overall that are over, or accepted, are settled for each segment too.
        settled = [incident for incident in faults if incident.resolved and not incident.segment]
        unjudged, findings = dict(history.open), []
        for column, value in segments:
            name, own = f"{column}={value}", history.within(column, value)
            earlier = [incident for incident in history.check_incidents if incident.segment == name]
            try:
                found = find_faults(own, earlier + settled, threshold, self.min_loss_change)
            except NoVerdict:
                continue
            unjudged = {key: one for key, one in unjudged.items() if one.segment != name}
            for finding in found:
                if finding.key not in history.open:
                    young = last.end - finding.onset < HEAD_START * history.windowing.size
                    if young or is_known(finding, known, history):
                        continue
                    finding = replace(finding, key=f"{name} {finding.key}")
                    known.append(finding)
                summary = f"In {name}: " + finding.summary.removeprefix(f"In {name}: ")
                findings.append(replace(finding, summary=summary, segment=name))
        return findings + [incident.as_finding() for incident in unjudged.values()]
