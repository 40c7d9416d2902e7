"""`monitor test`, `judge`, `--fail-on` and rules on single rows."""

import json

import numpy as np
import pytest
from sklearn.metrics import log_loss

from monitor import judge
from tests.services import command
from tests.world import FEATURES, Project, model, scored, shuffled, stream, swapped

REFERENCE = stream(14, 400, seed=7, first_day=-14)
BATCH = stream(1, 3000)


def judged(batch, **options):
    return judge(model(), REFERENCE, batch, background_rows=50, **options)


@pytest.mark.parametrize("seed", range(3))
def test_a_sound_batch_passes_with_or_without_labels_ids_and_times(seed):
    batch = stream(1, 3000, seed=seed)
    assert judged(batch).findings == []
    assert judged(batch[FEATURES])


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize(
    ("column", "change", "kind"),
    [
        ("debt", lambda values: values * np.nan, "missing"),
        ("income", lambda values: values * 100, "rescaled"),
        ("debt", shuffled, "scrambled"),
    ],
)
def test_a_broken_input_is_named_diagnosed_and_priced(column, change, kind, labels):
    broken = BATCH.assign(**{column: change(BATCH[column])})
    verdict = judged(broken[[*FEATURES, *["label"] * labels]])
    assert (verdict.verdict, bool(verdict), "since" in str(verdict)) == ("harmful", False, False)
    culprit, cost = (
        verdict.culprits[0],
        log_loss(BATCH["label"], scored(broken)["score"]) - log_loss(BATCH["label"], BATCH["score"]),
    )
    assert (culprit["feature"], culprit["diagnosis"]["kind"]) == (column, kind)
    assert 1 / 1.5 < culprit["loss_change"] / cost < 1.5


def test_labels_show_what_no_other_column_can():
    [finding] = judged(BATCH.assign(plan=swapped(BATCH["plan"]))).findings
    assert finding["culprits"][0]["diagnosis"] == {"kind": "swapped", "values": ["basic", "pro"]}
    assert judged(BATCH.assign(label=1 - BATCH["label"])).findings[0]["cause"] == "outcome"


def test_a_broken_column_that_does_no_harm_only_warns():
    verdict = judged(BATCH.assign(noise=np.nan))
    assert (verdict.verdict, [one["severity"] for one in verdict.findings]) == ("sound", ["warning"])


@pytest.mark.parametrize(
    ("batch", "options", "words"),
    [
        (BATCH[:20], {}, "at least 100"),
        (BATCH.drop(columns="debt"), {}, "debt"),
        (BATCH[FEATURES], {"candidate": model(depth=1)}, "need a label"),
        (BATCH, {"no_such_setting": 1}, "unknown key"),
    ],
    ids=range(4),
)
def test_what_cannot_be_judged_never_passes(batch, options, words):
    verdict = judged(batch, **options)
    assert (verdict.verdict, bool(verdict), words in verdict.reason) == ("could not judge", False, True)


def test_a_candidate_is_compared_on_the_same_rows_overall_and_by_segment():
    verdict = judged(BATCH, candidate=model(depth=1), segments=["region"], tolerance=0)
    rows = BATCH.assign(new=scored(BATCH, depth=1)["score"])
    for one in (verdict.candidate.overall, *verdict.candidate.segments):
        part = rows[rows["region"] == one.segment.partition("=")[2]] if one.segment else rows
        old, new = (log_loss(part["label"], part[name]) for name in ("score", "new"))
        assert (one.rows, one.served_loss, one.change) == pytest.approx((len(part), old, new - old), 1e-4)
        assert one.low < one.change < one.high
    assert len(verdict.candidate.segments) == 3
    assert judged(BATCH, candidate=model())


def test_the_command_gives_its_verdict_as_the_exit_status_and_stores_nothing(project):
    rows = stream(40)
    blind = type(model())(n_estimators=40, max_depth=3, enable_categorical=True)
    blind.fit(rows[FEATURES].astype({"plan": "category"}).assign(debt=0.0), rows["label"])
    blind.save_model(project.folder / "blind.json")
    BATCH[[*FEATURES, "label"]].to_csv(project.folder / "sound.csv", index=False, sep=";")
    BATCH.assign(debt=np.nan).to_parquet(project.folder / "blank.parquet")

    def run(*words):
        result = command("test", "risk", *words, cwd=project.folder)
        return result.returncode, result.stdout

    assert run("--data", "sound.csv") == (0, "Sound. 3,000 rows, of which 3,000 have a label.\n")
    status, text = run("--data", "blank.parquet", "--json")
    assert (status, json.loads(text)["culprits"][0]["feature"]) == (1, "debt")
    status, text = run("--data", "sound.csv", "--model", "blind.json")
    assert (status, "The candidate is worse" in text, 'contribution: "debt" +' in text) == (1, True, True)
    assert run("--data", "absent.csv")[0] == 2
    assert not (project.folder / "monitor.db").exists()


def test_fail_on_goes_by_the_open_incidents_and_passes_nothing_unjudged(project):
    rows = stream(12, fault=lambda rows: rows.assign(noise=rows["noise"].mask(rows["day"] > 9)))

    def status(level):
        return command("run", "--once", "--fail-on", level, cwd=project.folder).returncode

    project.log(rows[rows["day"] < 2])
    assert status("critical") == 2
    project.log(rows[rows["day"] >= 2])
    assert (status("critical"), status("warning")) == (0, 3)


RULES = [
    {"feature": "age", "min": 18, "max": 120},
    {"feature": "region", "values": ["north", "south", "west"]},
]


def test_one_row_in_thousands_breaks_a_rule(tmp_path):
    rows = stream(6, 5000)
    rows.loc[7777, "age"], rows.loc[29_000, "region"], rows.loc[5, "age"] = 293_931, "moon", np.nan
    project = Project(tmp_path, more_checks=[{"type": "row_rules", "rules": RULES}]).log(rows).run()
    age, region = project.incidents(check="row_rules")
    assert f"in 1 of the 5,000 rows of 2024-03-05. Row {rows['id'][7777]} has 293,931." in age["summary"]
    assert (age["state"], region["state"], "moon" in region["summary"]) == ("resolved", "open", True)
    assert "loss_attribution" in project.history()[0]["verdicts"]
    verdict = judged(rows[rows["day"] == 1], more_checks=[{"type": "row_rules", "rules": RULES}])
    assert (verdict.verdict, [one["feature"] for one in verdict.culprits]) == ("harmful", ["age"])
