"""A third-party check, as a package of its own."""

from monitor.contracts import Check
from monitor.core.history import History, run_start
from monitor.core.incidents import Finding


class LossCeiling(Check, frozen=True):
    """Warns while a window's mean loss is above a limit."""

    limit: float

    def evaluate(self, history: History) -> list[Finding]:
        windows = history.usable(labels=True)
        above = [(window.loss or 0) > self.limit for window in windows]
        if not above[-1]:
            return []
        summary = f"The loss is {windows[-1].loss:.3f}, above {self.limit}."
        return [Finding("ceiling", "warning", summary, onset=run_start(windows, above))]
