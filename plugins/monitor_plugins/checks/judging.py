"""The monitor has stopped judging. This check is always on."""

from monitor.contracts import Check
from monitor.core.detection.readiness import why_blind
from monitor.core.history import History
from monitor.core.incidents import Finding


class Judging(Check, frozen=True):
    """Warns when rows keep coming and their loss is no longer judged."""

    runs_on = "clock"

    def evaluate(self, history: History) -> list[Finding]:
        reason = why_blind(history.windows, history.status.judging, history.windowing)
        # Labels that stop coming, or are set aside, have a warning that names the cause.
        explained = any(one.key in ("labels", "set_aside") and not one.resolved for one in history.incidents)
        if not reason or (explained and not history.open):
            return []
        return [Finding("blind", "warning", reason, history.status.judging.loss or history.windows[0].start)]
