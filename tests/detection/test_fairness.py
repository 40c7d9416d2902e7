"""Gaps between groups."""

import pytest

from tests.world import stream


def test_fairness_is_quiet_for_like_groups_and_names_a_disadvantaged_one(project):
    rows = stream(
        20,
        600,
        fault=lambda frame: frame.assign(
            debt=frame["debt"] - 2 * (frame["day"] >= 10) * (frame["region"] == "south")
        ),
    )
    project.configure(checks=[{"type": "fairness", "column": "region"}])
    assert project.log(rows[rows["day"] < 10]).run().incidents() == []
    odds, impact = sorted(
        project.log(rows[rows["day"] >= 10]).run().incidents(), key=lambda i: i["summary"], reverse=True
    )
    rates = (rows[rows["day"] >= 13]["score"] >= 0.5).groupby(rows["region"]).mean()
    assert impact["evidence"]["value"] == pytest.approx(rates.min() / rates.max())
    assert impact["evidence"]["low"] < impact["evidence"]["value"] < impact["evidence"]["high"] < 0.8
    assert (impact["evidence"]["groups"][0], odds["evidence"]["name"]) == ("south", "equalized odds gap")
