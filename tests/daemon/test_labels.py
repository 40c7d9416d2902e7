"""Late, corrected, unusable and differently spelt labels."""

import numpy as np
import pytest
from sklearn import metrics

from tests.world import Project, rewrite_reference, same_history, stream


@pytest.mark.parametrize("words", [("no", "yes"), ("<=50K", ">50K")])
def test_labels_as_words_need_the_positive_one_named(tmp_path, project, words):
    def spelt(rows):
        return rows.assign(label=np.array(words)[rows["label"]])

    rows = stream(2)
    rewrite_reference(project, spelt)
    project.log(spelt(rows)).run(fails=f'hold "{words[0]}", "{words[1]}".*Set positive_label')
    history = project.configure(positive_label=words[1]).run().history()
    assert same_history(history, Project(tmp_path / "plain").log(rows).run().history())


def test_late_labels_show_as_coverage_and_end_as_an_on_time_run(tmp_path, stored):
    rows = stream(2)
    early = rows["id"] % 5 < 3
    stored.log(rows, labels=False).run()
    assert [(e["loss"], e["contributions"]) for e in stored.history()] == [(None, {})] * 2
    first = stored.label(rows[early]).run().history()[0]
    labelled = rows[early & (rows["day"] == 0)]
    assert (first["rows"], first["labelled"]) == (300, 180)
    assert first["loss"] == pytest.approx(metrics.log_loss(labelled["label"], labelled["score"]), 1e-5)
    on_time = Project(tmp_path / "on-time").log(rows).run().history()
    assert same_history(stored.label(rows[~early]).run().history(), on_time)


def test_the_last_label_wins_and_a_repeated_id_is_counted_once(stored):
    rows = stream(1)
    stored.log(rows).run().log(rows[:50], labels=False).label(rows.assign(label=1 - rows["label"]))
    [entry] = stored.run().history()
    assert (entry["rows"], stored.status().duplicates) == (300, 50)
    assert entry["loss"] == pytest.approx(metrics.log_loss(1 - rows["label"], rows["score"]), 1e-5)


def test_labels_whose_column_is_named_later_are_taken_from_the_stored_rows(tmp_path, stored):
    rows = stream(3)
    stored.configure(labels=None).log(rows.rename(columns={"label": "Defaulted"})).run()
    assert [entry["labelled"] for entry in stored.history()] == [0, 0, 0]
    stored.configure(columns={"prediction": "score", "label": "defaulted"}).run()
    assert same_history(stored.run().history(), Project(tmp_path / "named").log(rows).run().history())


def test_an_unusable_label_does_not_replace_a_usable_one(project):
    rows = stream(1)
    assert project.log(rows).run().label(rows.assign(label="?!")).run().history()[0]["labelled"] == 300


def test_a_reference_of_digits_goes_with_labels_in_words(tmp_path, project):
    rows = stream(2)
    project.configure(positive_label="Yes").log(rows.assign(label=rows["label"].map({0: "No", 1: "Yes"})))
    assert same_history(project.run().history(), Project(tmp_path / "digits").log(rows).run().history())
