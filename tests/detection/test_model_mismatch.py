"""A loaded model that does not reproduce the logged predictions."""

from tests.world import day_of, scored, stream


def test_a_model_that_did_not_serve_the_rows_is_reported(project):
    project.log(scored(stream(3), depth=1)).run()
    [incident] = project.incidents("warning")
    assert (incident["check"], day_of(incident["onset"])) == ("model_mismatch", 0)


def test_rounded_scores_are_no_mismatch(project):
    assert project.log(stream(3).round({"score": 2})).run().incidents() == []
