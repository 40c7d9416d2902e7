"""Metrics and distances against scikit-learn and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import spatial, stats
from sklearn import metrics

from monitor.core.stats import distances
from monitor.core.stats.metrics import classifier_metrics, regression_metrics

seeded = settings(max_examples=20, deadline=None, derandomize=True)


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
        "mcc": metrics.matthews_corrcoef(label, decided, **by),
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
