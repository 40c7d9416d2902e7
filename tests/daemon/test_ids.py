"""Rows are identified, joined and deduplicated by id."""

import pytest

from tests.world import stream, table_rows


def test_with_no_id_a_file_that_is_overwritten_daily_loses_no_day(project):
    project.configure(labels=None, columns={"id": None})
    for day in range(2):
        stream(1, first_day=day).drop(columns="id").to_parquet(project.folder / "scores" / "today.parquet")
        project.run()
    assert [entry["labelled"] for entry in project.history()] == [300, 300]


def test_a_replaced_file_is_no_duplicate_and_stores_only_what_changed(stored):
    rows = stream(3)
    stored.log(rows[:600]).run()
    rows.drop(columns=["day", "label"]).to_parquet(stored.folder / "scores" / "0001.parquet")
    rows[["id", "label"]][::-1].to_csv(stored.folder / "labels.csv", index=False)
    assert [entry["labelled"] for entry in stored.run().history()] == [300] * 3
    assert (stored.status().duplicates, table_rows(stored, "chunks")) == (0, 6)


@pytest.mark.parametrize("spell", [str, "{:.1f}".format, " {} ".format])
def test_ids_join_across_types(stored, spell):
    rows = stream(1)
    stored.log(rows, labels=False).label(rows.assign(id=rows["id"].map(spell)))
    assert stored.run().history()[0]["labelled"] == 300


def test_odd_ids_and_names_survive(stored):
    rows = stream(1)
    rows["id"] = [f"{text}{n}" for n, text in enumerate(['a"b', "c\\", "d,\ne", "é'%s", "😀"] * 60)]
    assert stored.log(rows).run().history()[0]["labelled"] == 300


@pytest.mark.parametrize(("before", "after"), [(None, "id"), ("id", None), ("id", "request")])
def test_other_ids_are_refused_because_rows_would_be_stored_twice(project, before, after):
    rows = stream(2).assign(request=lambda frame: "r" + frame["id"].astype(str))
    project.configure(labels=None, columns={"id": before}).log(rows).run()
    project.configure(columns={"id": after}).run(fails="columns.id changed")
    with project.daemon() as daemon:
        daemon.rebuild(daemon.jobs["risk"], reread=True)
    assert project.configure(columns={"id": before}).run().status().rows == len(rows)


def test_an_id_column_that_was_only_renamed_is_followed(project):
    project.configure(labels=None).log(stream(1)).run()
    project.log(stream(1, first_day=1).rename(columns={"id": "request"}))
    assert project.configure(columns={"id": "request"}).run().status().rows == 600
