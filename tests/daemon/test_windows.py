"""Where windows begin and end, and those with little in them."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from tests.world import DAY, START, during, stream


def test_a_window_with_one_class_has_a_loss_and_says_why_it_has_no_auc(project):
    [entry] = project.log(stream(1).assign(label=0)).run().history()
    assert entry["loss"] > 0
    assert entry["metrics"]["auc"] is None
    assert "All labels are the same" in entry["notes"][0]
    json.dumps(entry, allow_nan=False)


def test_days_follow_the_zone_and_an_unfinished_day_is_not_judged(project):
    now = pd.Timestamp(datetime.now(UTC)).floor("s")
    rows = stream(9, fault=during(8, 9, "age", lambda column: column * np.nan))
    midnight = now.tz_convert("Australia/Brisbane").normalize()
    rows["timestamp"] = (rows["timestamp"] - START - 8 * DAY + midnight).dt.tz_localize(None)
    history = project.configure(timezone="Australia/Brisbane").log(rows).run().history()
    assert [entry["rows"] for entry in history] == [300] * 9
    assert history[-1]["start"] == midnight.isoformat()
    assert project.incidents() == []


def test_days_on_which_the_clocks_change_are_whole_days(project):
    rows = stream(1, 71).assign(
        timestamp=pd.date_range("2024-03-30", periods=71, freq="h", tz="Europe/Berlin")
    )
    history = project.configure(timezone="Europe/Berlin").log(rows).run().history()
    assert [entry["rows"] for entry in history] == [24, 23, 24]
    assert history[1]["end"] == "2024-04-01T00:00:00+02:00"


def test_no_rows_are_no_data_and_a_header_alone_is_no_error(project):
    rows = stream(4)
    rows[:0].to_csv(project.folder / "scores" / "empty.csv", index=False)
    history = project.log(rows[rows["day"] != 1]).run().history()
    assert [(entry["rows"], entry["loss"] is None) for entry in history] == [
        (300, False),
        (0, True),
        (300, False),
        (300, False),
    ]


def test_a_window_of_eight_rows_is_marked_and_not_judged(project):
    rows = stream(5, 8, fault=during(0, 5, "debt", lambda column: column + 9))
    assert "Too small" in project.log(rows).run().history()[0]["notes"][0]
    assert project.incidents() == []


def test_a_short_history_is_warming_up(project):
    history = project.log(stream(7)).run().history()
    assert ["Warming up." in entry["notes"] for entry in history] == [True] * 5 + [False] * 2
