"""Silence that is not good news: no predictions, no labels, rows set aside, or a poll that keeps failing."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from pydantic import Field

from monitor.contracts import Check, Duration
from monitor.core.history import History
from monitor.core.incidents import Finding
from monitor.core.stats.window import MIN_ROWS, Window, more_than_a_few

SHORTEST_WAIT = timedelta(minutes=30)
FIRST_LABELS = timedelta(days=45)


class Freshness(Check, frozen=True):
    """Goes by when rows arrived, not by their own times, so replaying old data raises nothing."""

    runs_on = "clock"

    predictions: Duration | None = Field(None, description="Default: twice the longest usual gap.")
    labels: Duration | None = Field(None, description="Default: that, plus their usual delay.")
    failing: Duration = Field(timedelta(minutes=10), description="How long polls may keep failing.")

    def evaluate(self, history: History) -> list[Finding]:
        return self._first_silence(history) + _set_aside(history)

    def _first_silence(self, history: History) -> list[Finding]:
        """Only one, since each kind would bring the next."""
        for key, since, limit, words in self._silences(history):
            if history.status.now - since > limit:
                local = f"{since.astimezone(history.windowing.zone):%Y-%m-%d %H:%M %Z}"
                return [Finding(key, "warning", words.replace("{since}", local, 1), since)]
        return []

    def _silences(self, history: History) -> Iterator[tuple[str, datetime, timedelta, str]]:
        """Each one's key, when it began, how long it may last, and what to say."""
        status = history.status
        if status.failing_since:
            words = f"Polls have been failing since {{since}}: {status.error}"
            yield "failing", status.failing_since, self.failing, words

        # Nights and weekends show as gaps between windows.
        usual = max(2 * history.windowing.size, 2 * _longest_gap(history.windows), SHORTEST_WAIT)
        words = "No predictions have arrived since {since}."
        yield "predictions", status.predictions_arrived or status.started, self.predictions or usual, words

        if history.windows and (status.expects_labels or status.labels_arrived):
            words = "No label has matched a prediction id since {since}."
            if status.early_labels and not status.labels_arrived:
                words += f" {status.early_labels:,} labels match no id; check that both use the same ids."
            limit = self.labels or _wait_for_labels(history, usual)
            yield "labels", status.labels_arrived or status.started, limit, words


def _set_aside(history: History) -> list[Finding]:
    counts, incident = history.status.set_aside, history.open.get("set_aside")
    a_day = [w.rows for w in history.windows if w.end > history.windows[-1].end - timedelta(days=1)]
    if sum(counts.values()) < MIN_ROWS or not more_than_a_few(sum(counts.values()), sum(a_day)):
        return []
    summary = (
        f"Rows were set aside in the last day: {', '.join(f'{n:,} as {why}' for why, n in counts.items())}. "
        "`monitor rejected` lists them. If the settings were at fault, fix them and run "
        "`monitor rebuild --reread`."
    )
    return [Finding("set_aside", "warning", summary, incident.onset if incident else history.status.now)]


def _wait_for_labels(history: History, for_predictions: timedelta) -> timedelta:
    status = history.status
    labelled = [window for window in history.windows if window.labelled]
    if status.labels_arrived and labelled:
        # Labels that come in weekly or monthly loads leave that long between arrivals.
        delay = max(timedelta(days=8), _delay(history, labelled[-1].end))
        return max(for_predictions, _longest_gap(labelled)) + delay
    # With this many of each, some label should have matched a prediction.
    unmatched = status.early_labels > 100 and sum(window.rows for window in history.windows) > 100
    return timedelta(0) if unmatched and not status.labels_arrived else FIRST_LABELS


def _longest_gap(windows: Sequence[Window]) -> timedelta:
    return max((later.start - earlier.start for earlier, later in pairwise(windows)), default=timedelta(0))


def _delay(history: History, labelled_until: datetime) -> timedelta:
    """How old the newest labelled window was when its labels came."""
    status = history.status
    behind = history.windows[-1].end - labelled_until
    return behind - ((status.predictions_arrived or status.now) - (status.labels_arrived or status.now))
