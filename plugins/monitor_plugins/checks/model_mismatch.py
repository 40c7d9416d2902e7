"""The loaded model is not the one that served. This check is always on."""

from datetime import datetime
from itertools import pairwise

from monitor.contracts import Check
from monitor.core.errors import NoVerdict
from monitor.core.history import History
from monitor.core.incidents import Finding
from monitor.core.stats.window import more_than_a_few


class ModelMismatch(Check, frozen=True):
    """Warns when more than a few logged predictions differ from the loaded model's."""

    runs_on = "rows"

    def evaluate(self, history: History) -> list[Finding]:
        # When a model's file is replaced, the old model's last rows reach the new one.
        changeovers = {new.first for old, new in pairwise(history.versions) if old.name == new.name}
        windows = [
            w for w in history.windows if w.start not in changeovers and w.stats.predictions.compared >= 5
        ]
        if not windows or windows[-1] is not history.windows[-1]:
            raise NoVerdict("no logged predictions to compare with")
        stats = [window.stats.predictions for window in windows]

        def describe(onset: datetime) -> Finding:
            last, since = stats[-1], history.windowing.show(onset)
            summary = (
                "The loaded model does not reproduce the logged prediction in "
                f"{last.mismatched / last.compared:.0%} of rows, since {since}: {last.mismatch}. Its "
                "attributions would be wrong. Check that it is the version that served, and that features "
                "are logged as the model received them."
            )
            evidence = {"mismatched": last.mismatched, "compared": last.compared}
            return Finding("mismatch", "warning", summary, onset, evidence=evidence)

        bad = [more_than_a_few(one.mismatched, one.compared) for one in stats]
        return history.follow("mismatch", windows, bad, describe, ends=2)
