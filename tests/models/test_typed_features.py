"""Texts, times and vectors reach the model as they were logged, and their summaries reach the checks."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from monitor import LossExplainer
from monitor.config.registry import installed
from monitor.core.data.inference import infer_kind
from monitor.core.errors import InputError
from monitor.reports.building import build_report, load_sections
from monitor.reports.scope import Scope
from monitor.reports.view_loader import Viewer
from tests.models.fleet import FAULT_DAY, PLAIN, WIDTH, on_wrong_rows, pickled, pipeline, team_of, training
from tests.models.served import Served
from tests.world import DAY, during, summaries, swapped

PICKLE = {"type": "sklearn", "path": "model.pkl", "format": "pickle"}


@cache
def model_of(column):
    trees = HistGradientBoostingClassifier(max_iter=20, max_depth=3, learning_rate=0.3)
    return pipeline(trees if column == "placed" else LogisticRegression(C=5), column).fit(*training(column))


def from_another_encoder(vectors):
    order = np.random.default_rng(0).permutation(WIDTH)
    return vectors.map(lambda vector: vector[order])


def from_fault_day(column, change):
    return during(FAULT_DAY, 99, column, change)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1.5", "2", ""], "number"),
        (["02139", "10001"], "category"),
        (["new york city", "los angeles county"] * 50, "category"),
        (["true", "False"], "boolean"),
        (["2024-03-04T10:00:00+02:00", "2024-03-05"], "time"),
        ([f"parcel {number} came late" for number in range(60)], "text"),
        (["[0.1, -2e-3]", "[1, 2]"], "vector"),
        ([[0.1, 0.2], [0.3, 0.4]], "vector"),
    ],
)
def test_a_columns_type_is_inferred(values, kind):
    assert infer_kind(pa.array(values), typed=False) == kind


@pytest.mark.parametrize(
    ("column", "stored_as"), [("review", "csv"), ("placed", "csv"), ("embedding", "parquet")]
)
def test_a_clean_stream_raises_nothing(tmp_path, column, stored_as):
    team = team_of(tmp_path, model_of(column), None, stored_as).run()
    assert (team.incidents(), team.series.card.exactness) == ([], "exact")
    assert list(team.history()[0]["contributions"]) == [*PLAIN, column]


@pytest.mark.parametrize(
    ("column", "fault", "diagnosis"),
    [
        ("review", on_wrong_rows("review"), {"kind": "scrambled"}),
        (
            "review",
            from_fault_day("review", lambda texts: "[hidden]"),
            {"kind": "constant", "value": "[hidden]"},
        ),
        ("embedding", on_wrong_rows("embedding"), {"kind": "scrambled"}),
        ("embedding", from_fault_day("embedding", from_another_encoder), None),
        (
            "placed",
            from_fault_day("placed", lambda times: times - 3 * DAY),
            {"kind": "rescaled", "factor": 1, "offset": pytest.approx(-3, abs=0.3)},
        ),
        (
            "placed",
            from_fault_day("placed", lambda times: pd.Timestamp(0)),
            {"kind": "constant", "value": "1970-01-01 00:00:00"},
        ),
    ],
)
def test_a_broken_one_is_named_and_diagnosed(tmp_path, column, fault, diagnosis):
    page = team_of(tmp_path, model_of(column), fault).pages_on(column)
    assert page["culprits"][0]["diagnosis"] == diagnosis


def test_a_harmless_change_in_every_text_is_a_warning_and_no_page(tmp_path):
    signed = from_fault_day(
        "review", lambda texts: texts + " -- sent from my phone, so please do not reply to it"
    )
    team = team_of(tmp_path, model_of("review"), signed).run()
    assert team.incidents("critical") == []
    assert '"review" is outside the range of the reference in 100%' in summaries(team, "data_quality")


def test_a_fault_beside_a_text_has_its_own_onset_and_every_section_draws(tmp_path):
    team = team_of(tmp_path, model_of("review"), from_fault_day("plan", swapped), "jsonl")
    team.pages_on("plan")
    with team.daemon() as daemon:
        sections = load_sections(list(installed("sections")), tmp_path)
        report = build_report(Viewer(daemon.jobs["risk"], daemon.db), sections, Scope(3 * DAY))
    assert "This section failed" not in str(report.parts)
    charts = {getattr(block, "title", None): block for part in report.parts for block in part.blocks}
    response = [
        point["value"] for point in charts["Average response to review"].spec["layer"][0]["data"]["values"]
    ]
    assert np.ptp(response) > 0.5  # The model was given other texts, and not only other summaries.


@pytest.mark.parametrize(
    ("column", "stored_as"), [("embedding", "csv"), ("embedding", "jsonl"), ("placed", "jsonl")]
)
def test_it_reaches_the_model_whole_from_a_text_file(tmp_path, column, stored_as):
    rows, label = (part[:120] for part in training(column))
    pickled(tmp_path, model_of(column))
    Served(tmp_path, PICKLE, rows, label, model_of(column).predict_proba(rows)[:, 1], stored_as).agrees()


def test_times_with_offsets_keep_their_local_hour_across_a_clock_change(tmp_path):
    rows, label = (part[:120] for part in training("placed"))
    rows["placed"] = pd.date_range("2024-03-07", periods=120, freq="h", tz="America/New_York")
    pickled(tmp_path, fitted := pipeline(LogisticRegression(), "placed").fit(rows, label))
    score = fitted.predict_proba(rows)[:, 1]
    Served(tmp_path, PICKLE, rows, label, score, "csv", timezone="America/New_York").agrees()


def test_a_clean_stream_with_no_model_raises_nothing(tmp_path):
    team = team_of(tmp_path, model_of("placed"), model=None)
    assert team.run(with_score=True).incidents() == []


def test_a_wrong_type_is_refused_in_a_short_message_and_can_be_stated(tmp_path):
    rows, label = (part[:120] for part in training("embedding"))
    pickled(tmp_path, fitted := model_of("embedding"))
    served = Served(
        tmp_path, PICKLE, rows, label, fitted.predict_proba(rows)[:, 1], types={"embedding": "category"}
    )
    served.run(fails=r"^.{,900}state that under `types`\.$")
    served.configure(types={"embeding": "vector"}).run(fails='The closest is "embedding"')
    served.configure(types={"embedding": "vector"}).agrees()


def test_feature_groups_take_globs():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)), columns=["e_0", "age", "e_1", "e_2"])
    fitted = LogisticRegression().fit(rows, rows["e_0"] > rows["age"])
    apart = LossExplainer(fitted, rows).explain_output(rows).values
    grouped = LossExplainer(fitted, rows, feature_groups={"e": ["e_*"]}).explain_output(rows)
    assert grouped.feature_names == ["e", "age"]
    np.testing.assert_allclose(grouped.values[:, 0], apart[:, [0, 2, 3]].sum(axis=1), atol=1e-5)
    with pytest.raises(InputError, match=r'no feature "f_\*"'):
        LossExplainer(fitted, rows, feature_groups={"e": ["f_*"]})
