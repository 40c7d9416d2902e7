"""Limits on metrics, changes in them, and estimates without labels."""

import numpy as np
import pytest

from tests.world import Project, during, incident_states, shuffled, stream, swapped


def test_a_broken_limit_is_critical_and_ends(project):
    project.configure(checks=[{"type": "performance", "min": {"auc": 0.72}, "max": {"fpr": 0.9}}])
    project.log(stream(14, 600, fault=during(5, 10, "debt", lambda column: -column))).run()
    assert incident_states(project, "performance") == [("critical", 5, "resolved")]


@pytest.mark.parametrize(
    ("checks", "expected"), [(["performance"], 1), (["loss_attribution", "performance"], 0)]
)
def test_a_change_in_performance_warns_unless_a_page_explains_it(project, checks, expected):
    project.configure(checks=checks).log(stream(24, 600, fault=during(15, 99, "debt", shuffled))).run()
    assert incident_states(project, "performance") == [("warning", 15, "open")] * expected


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_estimates_come_before_labels_and_are_close(tmp_path, task):
    project, rows = Project(tmp_path, task), stream(3, 3000, task=task)
    expected = [e["metrics"]["expected_loss"] for e in project.log(rows, labels=False).run().history()]
    assert np.mean(expected) == pytest.approx(
        np.mean([e["loss"] for e in project.label(rows).run().history()]), 0.06
    )


def test_labels_that_disagree_with_the_estimate_are_noted_when_they_come(project):
    rows = stream(22, 600, fault=during(15, 99, "plan", swapped))
    assert project.configure(checks=["estimated_performance"]).log(rows, labels=False).run().incidents() == []
    assert incident_states(project.label(rows).run(), "estimated_performance") == [("info", 15, "open")]
