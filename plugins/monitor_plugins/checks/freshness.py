"""Silence that is not good news: no predictions, no labels, or a poll that keeps failing."""

from datetime import datetime, timedelta
from itertools import pairwise
from typing import ClassVar

from pydantic import Field

from monitor.contracts import Check, Duration, RunsOn
from monitor.core.history import History
from monitor.core.incidents import Finding

SHORTEST_WAIT = timedelta(minutes=30)
FIRST_LABELS = timedelta(days=45)


class Freshness(Check, frozen=True):
    """Goes by when rows arrived, not by their own times, so replaying old data raises nothing."""

    runs_on: ClassVar[RunsOn] = "clock"

    predictions: Duration | None = Field(None, description="Default: twice the longest usual gap.")
    labels: Duration | None = Field(None, description="Default: that, plus their usual delay.")
    failing: Duration = Field(timedelta(minutes=10), description="How long polls may keep failing.")

    def evaluate(self, history: History) -> list[Finding]:
        status, windows, findings = history.status, history.windows, []

        def overdue(key: str, since: datetime, limit: timedelta, words: str) -> None:
            if status.now - since > limit:
                local = since.astimezone(history.windowing.zone)
                summary = words.replace("{since}", f"{local:%Y-%m-%d %H:%M %Z}", 1)
                findings.append(Finding(key, "warning", summary, since))

        if status.failing_since:
            words = f"Polls have been failing since {{since}}: {status.error}"
            overdue("failing", status.failing_since, self.failing, words)
        # Nights and weekends show as gaps between windows.
        gaps = [later.start - earlier.start for earlier, later in pairwise(windows)]
        usual = max(2 * max([history.windowing.size, *gaps]), SHORTEST_WAIT)
        if not findings:
            arrived = status.predictions_arrived or status.started
            overdue(
                "predictions",
                arrived,
                self.predictions or usual,
                "No predictions have arrived since {since}.",
            )
        if not findings and windows and (status.expects_labels or status.labels_arrived):
            words = "No label has met a prediction since {since}."
            if status.early_labels and not status.labels_arrived:
                words += f" {status.early_labels:,} labels match no id; check that both use the same ids."
            labelled = [window for window in windows if window.labelled]
            if status.labels_arrived and labelled:
                gaps = [later.start - earlier.start for earlier, later in pairwise(labelled)]
                # Labels that come in weekly or monthly loads leave that long between arrivals.
                limit = max([usual, *gaps]) + max(timedelta(days=8), _delay(history, labelled[-1].end))
            else:
                limit = timedelta(0) if status.early_labels > 100 and _overlap(history) else FIRST_LABELS
            overdue("labels", status.labels_arrived or status.started, self.labels or limit, words)
        return findings


def _delay(history: History, labelled_until: datetime) -> timedelta:
    """How old the newest labelled window was when its labels came."""
    status = history.status
    behind = history.windows[-1].end - labelled_until
    return behind - ((status.predictions_arrived or status.now) - (status.labels_arrived or status.now))


def _overlap(history: History) -> bool:
    """Whether there are enough predictions that some waiting label should have met one."""
    return sum(window.rows for window in history.windows) > 100
