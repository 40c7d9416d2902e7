"""Neural networks, endpoints and other models of which only the answers are known; and rankers."""

import os
import re
import subprocess
from contextlib import chdir
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit, softmax
from typer.testing import CliRunner

from monitor import LossExplainer
from monitor.cli import app
from monitor.core.errors import InputError
from tests.attribution import oracles
from tests.models.fleet import FAULT_DAY, PLAIN, WIDTH, Team, on_wrong_rows, training
from tests.models.served import Served, endpoint, records_sent, with_levels
from tests.world import during, pages, swapped

ONNX = {"type": "onnx", "path": "model.onnx"}


def save_network(folder, **weights):
    """The sum of each input times its (width, outputs) weights, as logits."""
    ports = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", len(w)]) for n, w in weights.items()
    ]
    nodes = [helper.make_node("MatMul", [name, f"{name}_w"], [f"{name}_sum"]) for name in weights]
    nodes.append(helper.make_node("Sum", [f"{name}_sum" for name in weights], ["out"]))
    stored = [numpy_helper.from_array(np.float32(w), f"{name}_w") for name, w in weights.items()]
    output = helper.make_tensor_value_info("out", TensorProto.FLOAT, ["rows", None])
    graph = helper.make_graph(nodes, "network", ports, [output], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")


def test_a_network_with_two_inputs_and_a_logit_goes_from_init_to_a_page(tmp_path):
    numbers, direction = np.array([[0.8], [-0.4]]), np.cos(np.arange(WIDTH))[:, None] / 4
    save_network(tmp_path, numbers=numbers, vector=direction)

    def predict(rows):
        return expit(rows[["amount", "debt"]].to_numpy() @ numbers + np.stack(rows["embedding"]) @ direction)[
            :, 0
        ]

    team = Team(tmp_path, predict, ["amount", "debt", "embedding"], on_wrong_rows("embedding"))
    team.init("--model", "model.onnx").pages_on("embedding")


def test_columns_are_mapped_to_inputs_by_name_and_glob(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(200, 4)), columns=["user_0", "item_0", "user_1", "item_1"])
    item, user = rng.normal(size=(2, 2, 3))
    save_network(tmp_path, item=item, user=user)
    score = softmax(
        rows[["item_1", "item_0"]].to_numpy() @ item + rows.filter(like="user").to_numpy() @ user, 1
    )
    model = ONNX | {"inputs": {"item": ["item_1", "item_0"], "user": "user_*"}}
    served = Served(tmp_path, model, rows, score.argmax(axis=1), score, logged=False, task="multiclass")
    served.configure(model=model | {"inputs": {"item": "item_1"}}).run(fails="do not fill exactly")
    served.configure(model=model).agrees()


NETWORK = """
import numpy as np
import torch

class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.LazyLinear(8), torch.nn.Tanh(), torch.nn.Linear(8, 1))

    def forward(self, numbers, embedding):
        return self.layers(torch.cat([numbers, 5 * embedding], dim=1))

def inputs(name):
    cells = torch.tensor(np.load(name), dtype=torch.float32)
    return cells[:, :2], cells[:, 2:]

torch.manual_seed(0)
network, (numbers, embedding) = Network(), inputs("train.npy")
label = torch.tensor(np.load("label.npy"), dtype=torch.float32)
network(numbers, embedding)
optimiser = torch.optim.Adam(network.parameters(), 0.01, weight_decay=0.01)
for _ in range(60):
    optimiser.zero_grad()
    torch.nn.functional.binary_cross_entropy_with_logits(network(numbers, embedding)[:, 0], label).backward()
    optimiser.step()
np.save("scores.npy", torch.sigmoid(network(*inputs("live.npy")))[:, 0].detach().numpy())
"""


def test_the_recipe_from_pytorch_goes_from_init_to_a_page(tmp_path):
    if not (python := os.environ.get("TORCH_PYTHON")):  # PyTorch is too large for the lock file.
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "TORCH_PYTHON names no interpreter with PyTorch"
        )
    [recipe] = re.findall(r"(?s)```py\n(.*?)```", (Path(__file__).parents[2] / "docs/models.md").read_text())
    rows, label = training("embedding")

    def predict(live):
        for name, frame in (("train", rows), ("live", live)):
            np.save(tmp_path / name, np.c_[frame[["amount", "debt"]], np.stack(frame["embedding"])])
        np.save(tmp_path / "label", label)
        subprocess.run([python, "-c", NETWORK + recipe], cwd=tmp_path, check=True)
        return np.load(tmp_path / "scores.npy").astype(float)

    team = Team(tmp_path, predict, ["amount", "debt", "embedding"], on_wrong_rows("embedding"))
    team.init("--model", "model.onnx").pages_on("embedding")


def test_a_pytorch_file_is_refused_with_the_way_to_onnx(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match="Export it to ONNX"):
        Team(tmp_path, lambda rows: expit(rows["amount"]), PLAIN).init("--model", "model.pt")


def by_rule(rows):
    rows = pd.DataFrame(rows)
    return expit(rows["amount"] - rows["debt"] / 2 + rows["plan"].map({"basic": 1.5, "plus": 0, "pro": -1.5}))


@pytest.mark.parametrize("logged", [True, False])
def test_an_endpoint_gets_no_more_rows_than_were_logged(tmp_path, receiver, logged):
    team = Team(tmp_path, by_rule, PLAIN, during(FAULT_DAY, 99, "plan", swapped))
    team.init(model=endpoint(receiver, by_rule))
    team.run(with_score=logged)
    assert pages(team) == [("plan", FAULT_DAY, "open")]
    assert team.series.card.fidelity > 0.95
    sent, in_reference = len(records_sent(receiver)), team.series.card.reference_rows
    assert sent <= (len(team.rows) / 4 if logged else len(team.rows) + in_reference)
    team.run(with_score=logged)
    assert len(records_sent(receiver)) - sent <= 20  # A restart only asks whether it is the same model.


def test_an_endpoint_that_no_longer_gives_the_logged_scores_is_a_mismatch(tmp_path, receiver):
    rows, label = with_levels(range(4))
    model = endpoint(receiver, lambda records: [expit(record["amount"]) for record in records])
    Served(tmp_path, model, rows, label, expit(rows["amount"] + 1))
    with chdir(tmp_path):
        checked = CliRunner().invoke(app, ["check"])
    assert (checked.exit_code, "does not reproduce the logged prediction" in checked.output) == (1, True)


def test_sampling_default_catboost_takes_a_tenth_of_the_calls_of_plain_permutations():
    rows, score = oracles.mixed_rows(missing=False)
    fitted = catboost.CatBoostRegressor(
        60, cat_features=["plan"], verbose=0, allow_writing_files=False, thread_count=1
    )
    rows["plan"] = rows["plan"].astype(str)
    fitted.fit(rows, score)
    background, explained, calls = rows[:200], rows[200:230], []

    def predict(frame):
        calls.append(len(frame))
        return fitted.predict(frame, thread_count=1)

    exact = oracles.output_shapley(predict, explained, background)[..., 0]
    with pytest.warns(UserWarning, match="sampled"):
        explainer = LossExplainer(predict, background, task="regression")
    explainer.explain_output(rows[:1])  # Fits the control, which is done once for a model.
    calls.clear()
    error = explainer.explain_output(explained).values - exact
    budget = sum(calls) / len(explained)

    # A permutation and its reverse, against one background row, take two calls for each feature but one.
    # At best they give that pair's exact values, so that only the choice of background rows is left.
    draws = 10 * budget / (2 * (rows.shape[1] - 1))
    pairs = [oracles.pair_shapley(predict, explained.iloc[[at]], background) for at in range(len(explained))]
    assert np.mean(error**2) < np.var(pairs, axis=1).mean() / draws


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_a_ranker_is_refused_plainly(project, library):
    rows, label = with_levels(range(4), 100)
    query, path = np.arange(100) // 10, project.folder / "ranker.json"
    if library == "lightgbm":
        lightgbm.LGBMRanker(n_estimators=2, verbose=-1).fit(rows, label, group=[10] * 10).booster_.save_model(
            path
        )
    elif library == "xgboost":
        xgboost.XGBRanker(n_estimators=2).fit(rows, label, qid=query).save_model(path)
    else:
        catboost.CatBoostRanker(2, verbose=0, allow_writing_files=False).fit(
            rows, label, group_id=query
        ).save_model(path)
    project.configure(model={"type": library, "path": "ranker.json"}).run(
        fails="is a ranker, and rankers are not"
    )
