from datetime import UTC, datetime, timedelta
from typing import ClassVar
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, spatial, stats
from sklearn import metrics

from monitor import InputError, change_points
from monitor.contracts import Check
from monitor.core.data.windowing import Windowing
from monitor.core.history import History
from monitor.core.stats import distances
from monitor.core.stats.metrics import classifier_metrics, regression_metrics
from monitor.core.stats.window import Window
from monitor.core.stats.window_stats import Distances
from monitor.core.status import Status
from monitor_plugins.checks.freshness import Freshness
from tests.world import Project, day_of, during, shuffled, stream, swapped

seeded = settings(max_examples=20, deadline=None, derandomize=True)


def found(project, check):
    return [(i["severity"], day_of(i["onset"]), i["state"]) for i in project.incidents(check=check)]


@seeded
@given(st.integers(0, 9999), st.sampled_from([2, 4]))
def test_classifier_metrics_agree_with_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    proba = rng.dirichlet(np.ones(classes), 40)[rng.integers(40, size=300)]
    label, weight = (rng.random(300)[:, None] > proba.cumsum(1)).sum(1), rng.random(300)
    truth, decided = np.eye(classes)[label], proba.argmax(1)
    ours = classifier_metrics(proba, truth * weight[:, None], 0.5)
    by, scores = {"sample_weight": weight}, (label, proba[:, 1]) if classes == 2 else (truth, proba)
    mean = {"average": "binary" if classes == 2 else "macro"} | by
    expected = {
        "auc": metrics.roc_auc_score(*scores, **by),
        "gini": 2 * metrics.roc_auc_score(*scores, **by) - 1,
        "aucpr": metrics.average_precision_score(*scores, **by),
        "log_loss": metrics.log_loss(label, proba, **by),
        "accuracy": metrics.accuracy_score(label, decided, **by),
        "mcc": abs(metrics.matthews_corrcoef(label, decided, **by)),
        "mean_per_class_error": 1 - metrics.balanced_accuracy_score(label, decided, **by),
        "fnr": 1 - metrics.recall_score(label, decided, **mean),
        **{
            name: metrics.fbeta_score(label, decided, beta=b, **mean)
            for name, b in (("f1", 1), ("f05", 0.5), ("f2", 2))
        },
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected)
    if classes == 2:
        ks = stats.ks_2samp(proba[label == 1, 1], proba[label == 0, 1]).statistic
        assert classifier_metrics(proba, truth, 0.5)["ks"] == pytest.approx(ks)


def test_regression_metrics_agree_with_scikit_learn_or_are_null():
    label, prediction = np.random.default_rng(0).gamma(2, size=(2, 99))
    assert regression_metrics(prediction, label, np.ones(99)) == pytest.approx(
        {
            "r2": metrics.r2_score(label, prediction),
            "mse": metrics.mean_squared_error(label, prediction),
            "rmse": metrics.root_mean_squared_error(label, prediction),
            "rmsle": metrics.root_mean_squared_log_error(label, prediction),
            "mae": metrics.mean_absolute_error(label, prediction),
        }
    )
    odd = regression_metrics(-prediction, np.ones(99), np.ones(99))
    assert (odd["r2"], odd["rmsle"]) == (None, None)


@seeded
@given(st.floats(-2, 2), st.floats(0.5, 2))
def test_distances_agree_with_scipy(shift, scale):
    old, new = np.random.default_rng(0).normal(size=(2, 5000, 1))
    new = new * scale + shift
    sketch = distances.sketch(distances.sorted_columns(old))
    *_, ks, wasserstein = distances.of_numbers(distances.sorted_columns(new), sketch)[0]
    assert ks == pytest.approx(stats.ks_2samp(old[:, 0], new[:, 0]).statistic, abs=0.015)
    assert wasserstein == pytest.approx(stats.wasserstein_distance(old[:, 0], new[:, 0]), abs=0.015)
    counts = np.array([np.histogram(values, [-99, -1, 0, 1, 99])[0] + 500 for values in (new, old)])
    _, jensen_shannon, cramer = distances.of_counts(counts[:1], counts[1:])[0]
    assert jensen_shannon == pytest.approx(spatial.distance.jensenshannon(*counts, base=2), abs=3e-3)
    assert cramer == pytest.approx(stats.contingency.association(counts), abs=3e-3)


def noises(rng, count):
    return {
        "normal": rng.normal(size=count),
        "heavy": rng.standard_t(2, count),
        "skewed": rng.lognormal(size=count),
        "correlated": signal.lfilter([0.7], [1, -0.7], rng.normal(size=count)),
        "counts": rng.poisson(0.3, count).astype(float),
    }


@pytest.mark.parametrize("count", [30, 200, 2000])
def test_change_points_are_quiet_on_noise(count):
    raised = pd.DataFrame(
        [
            {k: bool(change_points(v)) for k, v in noises(np.random.default_rng(s), count).items()}
            for s in range(60)
        ]
    )
    assert raised.mean().max() <= 0.07, raised.mean()


@pytest.mark.parametrize("kind", ["normal", "heavy", "correlated"])
def test_change_points_find_steps_through_outliers_and_gaps(kind):
    right = 0
    for seed in range(30):
        series = noises(np.random.default_rng(seed), 300)[kind] + np.repeat([0, 4, -1], 100)
        series[[20, 150]], series[40:50] = 1e6, np.nan
        points = change_points(pd.Series(1e-6 * series + 5))
        right += len(points) == 2 and np.abs(np.subtract(points, [100, 200])).max() <= 3
    assert right >= 27


def test_change_points_on_short_flat_and_noiseless_series():
    assert [change_points(series) for series in ([], [1, 9, 1], [3.0] * 50, [None] * 20)] == [[]] * 4
    assert change_points([0] * 20 + [1] * 20 + [0] * 9) == [20, 40]
    with pytest.raises(InputError, match="one series"):
        change_points(np.zeros((9, 2)))


def test_a_broken_limit_is_critical_and_ends(project):
    project.configure(checks=[{"type": "performance", "min": {"auc": 0.72}, "max": {"fpr": 0.9}}])
    project.log(stream(14, 600, fault=during(5, 10, "debt", lambda column: -column))).run()
    assert found(project, "performance") == [("critical", 5, "resolved")]


@pytest.mark.parametrize(
    ("checks", "expected"), [(["performance"], 1), (["loss_attribution", "performance"], 0)]
)
def test_a_change_in_performance_warns_unless_a_page_explains_it(project, checks, expected):
    project.configure(checks=checks).log(stream(24, 600, fault=during(15, 99, "debt", shuffled))).run()
    assert found(project, "performance") == [("warning", 15, "open")] * expected


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            during(15, 20, "noise", lambda column: column + 99),
            '"noise" is outside the range of the reference in 100%',
        ),
        (during(15, 20, "noise", lambda column: column * 0), '"noise" is constant in 100%'),
        (
            lambda rows: rows[~rows["day"].between(15, 19) | (rows.index % 10 == 9)],
            "30 in the window of 2024-03-23, where 300 to 300",
        ),
        (lambda rows: pd.concat([rows, rows[rows["day"].between(15, 19)][::4]]), "more than once, for 25%"),
    ],
)
def test_a_broken_pipeline_warns_once_and_recovers(project, spoil, words):
    project.log(stream(24, fault=spoil)).run()
    assert found(project, "data_quality") == [("warning", 15, "resolved")]
    assert words in project.incidents(check="data_quality")[0]["summary"]


def test_quiet_weekends_are_no_fault_in_volume(project):
    rows = stream(30, 400)
    assert project.log(rows[(rows["day"] % 7 < 5) | (rows.index % 8 == 7)]).run().incidents("warning") == []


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
    assert found(project.label(rows).run(), "estimated_performance") == [("info", 15, "open")]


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


@pytest.mark.parametrize(
    ("days_ago", "keys"),
    [
        ({}, []),
        ({"predictions_arrived": 3}, ["predictions"]),
        ({"labels_arrived": 6}, []),
        ({"labels_arrived": 30}, ["labels"]),
        ({"failing_since": 0.001}, []),
        ({"failing_since": 1, "predictions_arrived": 3}, ["failing"]),
    ],
)
def test_freshness(days_ago, keys):
    now, day = datetime(2024, 6, 1, tzinfo=UTC), timedelta(days=1)
    times = {
        name: now - ago * day
        for name, ago in ({"predictions_arrived": 0, "labels_arrived": 0} | days_ago).items()
    }
    last_labelled = days_ago.get("labels_arrived", 0) + 2
    windows = [
        Window(now - n * day, now - (n - 1) * day, 50, 50 * (n >= last_labelled)) for n in range(60, 0, -1)
    ]
    history = History(None, windows, Windowing(day, ZoneInfo("UTC")), Status(now, now - 99 * day, **times))
    assert [finding.key for finding in Freshness().evaluate(history)] == keys


def test_a_check_that_fails_resolves_nothing_and_stops_no_other(project):
    class Broken(Check, frozen=True):
        runs_on: ClassVar = "rows"

        def evaluate(self, history):
            raise KeyError("oops")

    rows = stream(
        26,
        fault=lambda frame: during(20, 99, "plan", swapped)(
            during(5, 12, "noise", lambda c: c * np.nan)(frame)
        ),
    )
    project.log(rows[rows["day"] < 10]).run().log(rows[rows["day"] >= 10])
    with project.daemon() as daemon:
        daemon.jobs["risk"].checks["data_quality"] = Broken()
        daemon.run_once()
    assert 'The check "data_quality" failed: KeyError' in daemon.errors["risk"]
    assert (found(project, "data_quality"), found(project, "loss_attribution")) == (
        [("warning", 5, "open")],
        [("critical", 20, "open")],
    )
    assert found(project.run(), "data_quality") == [("warning", 5, "resolved")]


def test_drift_names_inputs_that_moved_and_not_those_they_interact_with(project):
    rows = stream(12, 1500, fault=during(8, 99, "income", lambda column: column + 9))
    [incident] = project.log(rows, labels=False).run().incidents(check="drift")
    assert [culprit["feature"] for culprit in incident["culprits"]] == ["income"]


def test_a_long_gap_in_a_backlog_is_noted(project):
    rows = stream(24, 100)
    [gap] = project.log(rows[~rows["day"].between(12, 19)]).run().incidents(check="data_quality")
    assert (gap["severity"], gap["state"]) == ("info", "resolved")
    assert gap["summary"] == "There are no rows from 2024-03-16 until 2024-03-24."
