"""Predictions, labels and polls that stop."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from monitor.core.data.windowing import Windowing
from monitor.core.history import History
from monitor.core.stats.window import Window
from monitor.core.status import Status
from monitor_plugins.checks.freshness import Freshness
from tests.world import stream, summaries


@pytest.mark.parametrize(
    ("days_ago", "keys"),
    [
        ({}, []),
        ({"predictions_arrived": 3}, ["predictions"]),
        ({"labels_arrived": 6}, []),
        ({"labels_arrived": 30}, ["labels"]),
        ({"failing_since": 0.001}, []),
        ({"failing_since": 1, "predictions_arrived": 3}, ["failing"]),
    ],
)
def test_freshness(days_ago, keys):
    now, day = datetime(2024, 6, 1, tzinfo=UTC), timedelta(days=1)
    times = {
        name: now - ago * day
        for name, ago in ({"predictions_arrived": 0, "labels_arrived": 0} | days_ago).items()
    }
    last_labelled = days_ago.get("labels_arrived", 0) + 2
    windows = [
        Window(now - n * day, now - (n - 1) * day, 50, 50 * (n >= last_labelled)) for n in range(60, 0, -1)
    ]
    history = History(None, windows, Windowing(day, ZoneInfo("UTC")), Status(now, now - 99 * day, **times))
    assert [finding.key for finding in Freshness().evaluate(history)] == keys


def test_a_join_that_matches_nothing_is_reported(project):
    rows = stream(2)
    project.log(rows, labels=False).label(rows.assign(id="row-" + rows["id"].astype(str))).run()
    assert "600 labels match no id" in summaries(project, "freshness")
