"""The loaded model is not the one that served. This check is always on."""

from typing import ClassVar

from monitor.contracts import Check, RunsOn
from monitor.core.errors import NoVerdict
from monitor.core.history import History, run_start
from monitor.core.incidents import Finding
from monitor.core.window import more_than_a_few


class ModelMismatch(Check, frozen=True):
    """Warns when more than a few logged predictions differ from the loaded model's."""

    runs_on: ClassVar[RunsOn] = "rows"

    def evaluate(self, history: History) -> list[Finding]:
        # During a changeover the old model's last rows reach the new one.
        windows = [w for w in history.windows if w.start != history.changeover]
        windows = [window for window in windows if window.stats.get("compared", 0) >= 5]
        if not windows or windows[-1] is not history.windows[-1]:
            raise NoVerdict
        flags = [more_than_a_few(window.stats["mismatched"], window.stats["compared"]) for window in windows]
        if not flags[-1]:
            return [history.open["mismatch"].as_finding()] if history.open and flags[-2:-1] == [True] else []
        onset = history.open["mismatch"].onset if history.open else run_start(windows, flags)
        stats = windows[-1].stats
        summary = (
            f"The loaded model does not reproduce the logged prediction in "
            f"{stats['mismatched'] / stats['compared']:.0%} of rows, since "
            f"{history.windowing.show(onset)}: {stats['mismatch']}. Its attributions would be wrong. Check "
            "that it is the version that served, and that features are logged as the model received them."
        )
        evidence = {name: stats[name] for name in ("mismatched", "compared")}
        return [Finding("mismatch", "warning", summary, onset, evidence=evidence)]
