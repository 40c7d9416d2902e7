"""Recomputing from stored rows, and dropping old ones."""

import pytest

from monitor.pipeline.ingest import upsert
from tests.world import Project, rebuild, same_history, stream, table_rows


def test_rebuild_applies_a_new_window_and_a_new_loss(tmp_path, stored):
    rows, changes = stream(4), {"window": "2d", "loss": "brier"}
    stored.log(rows).run().configure(**changes).run(fails="monitor rebuild risk")
    rebuild(stored)
    fresh = Project(tmp_path / "fresh", **changes).log(rows).run().history()
    assert same_history(stored.history(), fresh)
    rebuild(stored, reread=True)
    assert same_history(stored.history(), fresh)
    assert stored.status().duplicates == 0


@pytest.mark.parametrize("keep", ["2d", 900])
def test_keep_rows_drops_rows_but_no_history(stored, keep):
    rows = stream(6)
    history = stored.log(rows).run().history()
    assert table_rows(stored, "row_ids") == 1800
    stored.configure(keep_rows=keep).run()
    assert table_rows(stored, "row_ids") == 900
    stored.log(rows[:5].assign(id=range(5)), labels=False).run()
    rebuild(stored)
    assert same_history(stored.history(), history)
    assert stored.status().rejected == {"too_old": 5}


def test_a_window_too_large_for_memory_is_refused_until_it_is_shortened(project, monkeypatch):
    monkeypatch.setattr(upsert, "MAX_WINDOW_CELLS", 2000)
    project.log(stream(1)[:100]).log(stream(1)[100:], labels=False).run(fails="Set a shorter `window`")
    assert project.status().rows == 100
    rebuild(project.configure(window="6h"))
    assert [entry["rows"] for entry in project.history()] == [75] * 4
