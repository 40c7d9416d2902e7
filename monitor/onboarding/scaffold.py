"""`monitor init`: reads a model and a sample of its logs, and writes down the guessed settings."""

import json
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa

from monitor.config.loading import build
from monitor.config.registry import model_context
from monitor.config.settings import PluginSettings
from monitor.contracts import Request
from monitor.core.errors import InputError
from monitor.core.model import Model
from monitor.onboarding.infer_settings import guess

PICKLES = (".pkl", ".pickle", ".joblib")
NETWORKS = (".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".h5", ".keras")
MODEL_TYPES = {
    ".json": ["xgboost", "catboost"],
    ".ubj": ["xgboost"],
    ".txt": ["lightgbm"],
    ".cbm": ["catboost"],
    ".onnx": ["onnx"],
    ".skops": ["sklearn"],
}
TEMPLATE = """\
# Paths are relative to this file. `monitor check` tries it out.
monitors:
  - name: {{ json(name) }}
    task: {{ guess.task }}  # binary, multiclass or regression
{% if model %}
    model: {{ json(model) }}
{% else %}
    # With no model, a surrogate is fitted to the logged predictions.
{% endif %}
    predictions: {{ json(data) }}  # a file, a folder or a glob; it may grow
{% if labels %}
    labels: {{ json(labels) }}  # late, partial or corrected
{% else %}
    # labels: {type: file, path: labels.csv}  # if they come apart from the predictions
{% endif %}
{% if reference %}
    reference: {{ json(reference) }}  # a good period
{% else %}
    # reference: {type: file, path: good.parquet}  # without it, the first windows are used
{% endif %}
    columns:
      id: {{ json(guess.id) }}{{ "" if guess.id else "  # none found: file, row number and time stand in" }}
      time: {{ json(guess.time) }}{{ "  # CHECK: " ~ guess.time_doubt if guess.time_doubt }}
{% if guess.prediction %}
      prediction: {{ json(guess.prediction) }}
{% else %}
      # prediction: score  # to have the model compared with the log
{% endif %}
{% if guess.label %}
      label: {{ json(guess.label) }}
{% else %}
      # label: label  # none found
{% endif %}
{% if guess.nested %}
      features: {{ json(guess.nested) }}
{% endif %}
{% if guess.features %}
    features: {{ json(guess.features) }}  # CHECK: only the model's inputs, in its order; never the label
{% endif %}
{% if guess.classes %}
    classes: {{ json(guess.classes) }}  # CHECK: in the order of the model's outputs
{% endif %}
{% if guess.positive_label %}
    positive_label: {{ json(guess.positive_label) }}  # CHECK: the label that a high score stands for
{% endif %}
    window: {{ guess.window }}  # aim at a few hundred rows or more
    timezone: UTC  # of the windows, and of times with no zone
# notify:
#   - {type: alertmanager, url: "http://localhost:9093"}

"""


def draft(
    folder: Path,
    data: str,
    model_path: Path | None,
    reference: str | None,
    labels: str | None,
    label: str | None,
    pickle: bool,
    environment: dict[str, str],
) -> str:
    """The text of a monitor.yaml that is to be saved in `folder`."""

    def beside(settings: dict[str, Any]) -> dict[str, Any]:
        places = [key for key in ("uri", "path", *environment) if "://" not in settings.get(key, "://")]
        return settings | {place: os.path.relpath(settings[place], folder) for place in places}

    log = _first_rows(data)
    label_log = _first_rows(labels) if labels else None
    model_settings, model = _load(model_path, pickle, environment) if model_path else (None, None)
    guessed = guess(model, log, label_log, label)
    if model is None and not guessed.prediction:
        raise InputError(f"With no --model, {data} needs a column of predictions, named such as `score`.")

    paths = {"data": data, "labels": labels, "reference": reference}
    return jinja2.Template(TEMPLATE, trim_blocks=True).render(
        name=_name(model_path, folder),
        model=model_settings and beside(model_settings),
        guess=guessed,
        json=partial(json.dumps, ensure_ascii=False),
        **{name: beside({"type": "file", "path": path}) for name, path in paths.items() if path},
    )


def _name(model_path: Path | None, folder: Path) -> str:
    name = model_path.stem if model_path and model_path.stem.lower() != "model" else folder.name
    return re.sub(r"[^\w.-]+", "_", name).lstrip(".-")[:100] or "model"


def _first_rows(path: str) -> pa.Table:
    source = build("sources", PluginSettings(type="file", path=path), Path.cwd(), path)
    try:
        for batch in source.read(Request(repeated=False)):
            if batch.problem:
                raise InputError(batch.problem)
            if batch.rows:
                return batch.rows
    except FileNotFoundError as error:
        raise InputError(f"There is no {path}.") from error
    raise InputError(f"{path} has no rows.")


def _load(path: Path, pickle: bool, environment: dict[str, str]) -> tuple[dict[str, str], Model]:
    """The settings of the first type that can read it, and the model."""
    ending = path.suffix.lower()
    if path.is_dir():
        choices = [{"type": "mlflow", "uri": str(path)}]
    elif ending in NETWORKS:
        raise InputError(
            f"{path} is a neural network's own file. Export it to ONNX, as docs/models.md shows."
        )
    elif pickle:
        choices = [{"type": "sklearn", "path": str(path), "format": "pickle"}]
    elif ending in PICKLES:
        raise InputError(f"Loading {path} runs the code in it. If you trust it, add --pickle.")
    else:
        kinds = MODEL_TYPES.get(ending, ["xgboost", "lightgbm", "catboost"])
        choices = [{"type": kind, "path": str(path)} for kind in kinds]

    choices = [choice | environment for choice in choices]
    # An ONNX graph does not say what its numbers mean; the labels settle that.
    context = model_context("regression" if ending == ".onnx" else None)
    failures = []
    for choice in choices:
        try:
            return choice, build("models", PluginSettings(**choice), Path.cwd(), str(path)).load(context)
        except InputError as error:
            failures.append(error)
    raise failures[0]
