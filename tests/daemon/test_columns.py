"""The types, names and layouts in which rows arrive."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest

from monitor.store import windows
from tests.world import FEATURES, Project, during, model_inputs, rewrite_reference, same_history, stream


def test_nullable_types_shuffled_columns_and_an_extra_one_change_nothing(tmp_path, project):
    rows = stream(3, fault=during(1, 2, "age", lambda column: column.mask(column > 75)))
    odd = rows.convert_dtypes().astype({"plan": "category", "label": "boolean"})
    project.log(rows[:300]).log(odd[300:600][odd.columns[::-1]].assign(extra="x"))
    project.log(odd[600:].rename(columns={"debt": "Debt", "id": "ID"}), labels=False).label(odd[600:])
    assert same_history(project.run().history(), Project(tmp_path / "plain").log(rows).run().history())


def test_five_thousand_postcodes_stay_categorical_and_quiet(project):
    codes = pd.CategoricalDtype([f"{n:05}" for n in range(5000)])

    def with_codes(rows, seed):
        return rows.assign(
            postcode=pd.Categorical.from_codes(
                np.random.default_rng(seed).integers(5000, size=len(rows)), dtype=codes
            )
        )

    train = with_codes(stream(40, seed=5), 0)
    inputs = model_inputs(train).assign(postcode=train["postcode"])
    fitted = lightgbm.LGBMClassifier(n_estimators=15, verbose=-1).fit(inputs, train["label"])
    fitted.booster_.save_model(project.folder / "model.txt")
    rewrite_reference(project, lambda rows: with_codes(rows, 1))
    live = with_codes(stream(12), 2)
    live["score"] = fitted.predict_proba(model_inputs(live).assign(postcode=live["postcode"]))[:, 1]
    project.configure(model={"type": "lightgbm", "path": "model.txt"}).label(live)
    live.drop(columns="label").to_csv(project.folder / "scores" / "all.csv", index=False)
    assert list(project.run().history()[0]["contributions"]) == [*FEATURES, "postcode"]
    assert project.incidents() == []


def test_features_may_come_as_one_json_column(tmp_path, project):
    rows = stream(2)
    packed = rows.drop(columns=FEATURES).assign(
        inputs=[json.dumps(r) for r in rows[FEATURES].to_dict("records")]
    )
    project.configure(columns={"prediction": "score", "features": "inputs"})
    rewrite_reference(
        project, lambda frame: frame.drop(columns=FEATURES).assign(inputs=frame[FEATURES].to_dict("records"))
    )
    assert same_history(
        project.log(packed).run().history(), Project(tmp_path / "plain").log(rows).run().history()
    )


@pytest.mark.parametrize("as_text", [False, True])
def test_one_column_may_hold_every_classes_score(tmp_path, as_text):
    rows = stream(1, task="multiclass")
    scores = pd.Series(rows[["p0", "p1", "p2"]].to_numpy(float).tolist())
    rows["scores"] = scores.map(str) if as_text else scores
    listed = Project(tmp_path / "lists", "multiclass", columns={"prediction": "scores"}).log(rows).run()
    assert same_history(listed.history(), Project(tmp_path / "apart", "multiclass").log(rows).run().history())
    [span] = listed.query(lambda connection, _: windows.spans(connection))
    [window] = listed.query(lambda connection, _: windows.load(connection, span.id, stats=True))
    assert (window.stats.predictions.compared, window.stats.predictions.mismatched) == (300, 0)
