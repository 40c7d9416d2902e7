"""A row with a date in the future misleads nobody, and is not lost."""

from datetime import timedelta

import pandas as pd
import pytest

from monitor.pipeline.ingest import writing
from monitor.pipeline.prune import prune
from monitor.store.monitor_store import MonitorStore
from tests.services import command
from tests.sources.logs import figures, figures_of, write
from tests.world import stream, table_rows

ROWS = stream(6, 100)


def stray(time):
    return stream(1, 1, first_day=9).assign(timestamp=pd.Timestamp(time, tz="UTC"))


def test_the_history_and_the_gauges_are_as_without_it(stored):
    stored.configure(keep_rows="2d").log(pd.concat([ROWS, stray("2099-01-01")])).run()
    assert (figures(stored), table_rows(stored, "row_ids")) == (figures_of(ROWS), 300)
    assert [row["reason"] for row in stored.rejected()] == ["future"]
    [lag] = [
        line
        for line in command("metrics", cwd=stored.folder).stdout.splitlines()
        if line.startswith("shapley_monitor_lag_")
    ]
    behind = pd.Timestamp.now("UTC") - ROWS["timestamp"].max().ceil("D")
    assert float(lag.split()[-1]) == pytest.approx(behind.total_seconds(), abs=120)


def test_it_is_stored_with_its_label_when_its_time_comes(stored, monkeypatch):
    soon = stray(pd.Timestamp.now("UTC").tz_localize(None) + timedelta(days=3))
    assert stored.log(soon).run().history() == []
    monkeypatch.setattr(writing, "CLOCK_SKEW", timedelta(days=3))
    assert (figures(stored.run()), table_rows(stored, "held_rows")) == (figures_of(soon), 0)


def test_a_label_dated_in_the_future_does_not_outrank_its_correction(project):
    wrong = ROWS[:1].assign(label=1 - ROWS["label"], written="2099-01-01")
    labels = pd.concat([wrong, ROWS.assign(written="2024-04-01")])[["id", "label", "written"]]
    write(project.folder / "labels.csv", labels.to_csv(index=False))
    project.configure(columns={"prediction": "score", "label_time": "written"}).log(ROWS, labels=False)
    assert figures(project.run()) == figures_of(ROWS)


@pytest.mark.parametrize("keep", ["2d", 250])
def test_one_that_is_stored_already_empties_nothing_and_is_taken_out(project, monkeypatch, keep):
    with monkeypatch.context() as patch:
        patch.setattr(writing, "CLOCK_SKEW", timedelta(days=36_500))
        project.log(ROWS).log(pd.concat([stray("2099-01-01")] * 30).assign(id=range(30))).run()
    with project.configure(keep_rows=keep).daemon() as daemon:
        settings = daemon.jobs["risk"].settings
        prune(MonitorStore.open(daemon.db, settings), settings)
    assert table_rows(project, "row_ids") == 330
    assert (figures(project.run()), project.status().rows) == (figures_of(ROWS), len(ROWS))


def test_a_row_long_after_the_others_does_not_have_them_pruned(project):
    project.configure(keep_rows="2d").log(ROWS).log(stray("2025-01-01")).run()
    assert table_rows(project, "row_ids") == 301
