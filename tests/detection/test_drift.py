"""Distributions that move away from the reference."""

import pytest

from monitor.core.stats.window_stats import Distances
from tests.world import day_of, during, rewrite_reference, stream, summaries


@pytest.mark.parametrize("distance", vars(Distances()))
def test_drift_needs_no_labels_and_ranks_by_effect_on_the_output(project, distance):
    ignored, used = during(8, 99, "noise", lambda c: c + 3), during(8, 99, "income", lambda c: c + 1)
    project.configure(checks=[{"type": "drift", "distance": distance}])
    [incident] = (
        project.log(stream(12, fault=lambda rows: used(ignored(rows))), labels=False).run().incidents()
    )
    names = [culprit["feature"] for culprit in incident["culprits"]]
    assert (incident["severity"], day_of(incident["onset"]), names[0], "noise" in names) == (
        "info",
        8,
        "income",
        True,
    )


def test_drift_names_inputs_that_moved_and_not_those_they_interact_with(project):
    rows = stream(12, 1500, fault=during(8, 99, "income", lambda column: column + 9))
    [incident] = project.log(rows, labels=False).run().incidents(check="drift")
    assert [culprit["feature"] for culprit in incident["culprits"]] == ["income"]


def test_a_constant_column_drifts_only_when_it_gains_a_value(project):
    rewrite_reference(project, lambda rows: rows.assign(noise=1.0))
    project.log(stream(8, fault=lambda rows: rows.assign(noise=1.0))).run()
    assert project.incidents() == []
    project.log(stream(3, first_day=8, fault=lambda rows: rows.assign(noise=1.0 + rows.index % 2))).run()
    assert '"noise"' in summaries(project, "drift")


@pytest.mark.parametrize(("shift", "drifts"), [(0.02, False), (0.5, True)])
def test_huge_windows_alert_on_size_not_significance(project, shift, drifts):
    rows = stream(2, 200_000, fault=during(0, 2, "noise", lambda column: column + shift))
    project.log(rows.assign(id=rows.index), labels=False).run()
    assert [(i["check"], i["severity"]) for i in project.incidents()] == [("drift", "info")] * drifts
