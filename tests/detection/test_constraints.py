"""Rules on the direction and size of attributions."""

from tests.world import stream


def test_constraints_on_direction_and_fraction_of_attribution(project):
    true = [
        {"feature": "debt", "direction": "increasing", "min_share": 0.1},
        {"feature": "noise", "max_share": 0.05},
    ]
    false = [{"feature": "income", "direction": "increasing"}, {"feature": "plan", "max_share": 0.05}]
    project.configure(checks=[{"type": "constraints", "rules": true + false}]).log(
        stream(4), labels=False
    ).run()
    assert [incident["culprits"][0]["feature"] for incident in project.incidents()] == ["income", "plan"]
