"""`monitor init`: guesses the settings from a model and a sample of its logs."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from monitor.config import build
from monitor.contracts import Request
from monitor.core.errors import InputError, describe, listed
from monitor.core.model import Model
from monitor.core.times import NO_TIME, read_times
from monitor.core.values import as_numbers, distinct, is_missing, name_key, spelling_key
from monitor.registry import model_context
from monitor.settings import PluginSettings

MODEL_TYPES = {
    ".json": ["xgboost", "catboost"],
    ".ubj": ["xgboost"],
    ".txt": ["lightgbm"],
    ".cbm": ["catboost"],
    ".onnx": ["onnx"],
    **{ending: ["sklearn"] for ending in (".skops", ".pkl", ".pickle", ".joblib")},
}
# Patterns for each column's name, the surest first.
NAMES = {
    "id": ("id", "uuid|key|(row|request|prediction)_id"),
    "time": ("timestamp|time|ts", "date|datetime|.*timestamp.*", ".*_(at|time|date|ts)"),
    "prediction": ("score|prediction", "proba?|probability|y_?(hat|score|proba?)|(.*_)?pred.*"),
    "label": ("label|target", "y|y_true|actual|outcome|truth|class"),
}
POSITIVE_WORDS = ("yes", "y", "positive", "pos")


def draft(
    folder: Path,
    data: str,
    model_path: Path | None,
    reference: str | None,
    labels: str | None,
    label: str | None,
    pickle: bool,
) -> str:
    """The text of a monitor.yaml that is to be saved in `folder`."""

    def beside(path: object) -> str:
        return str(path) if "://" in str(path) else os.path.relpath(str(path), folder)

    table = _first_rows(data)
    label_table = _first_rows(labels) if labels else table
    model_settings, model = _load(model_path, pickle) if model_path else ({}, None)
    features = {name_key(name) for name in (model and model.names) or ()}
    spare = [name for name in table.column_names if name_key(name) not in features]
    columns = {role: _named(role, spare) for role in ("id", "prediction")}
    if labels and not columns["id"]:
        columns["id"] = next((name for name in spare if name in label_table.column_names), None)
    columns["time"], times, time_note = _find_time(table, spare)
    others = [
        name
        for name in label_table.column_names
        if name_key(name) not in features and name not in columns.values()
    ]
    columns["label"] = (
        label or _named("label", others) or (others[0] if len(others) == 1 and (labels or features) else None)
    )
    if label and label not in label_table.column_names:
        raise InputError(f'There is no column "{label}". Found: {listed(label_table.column_names)}.')
    seen = (
        sorted(v for v in distinct(label_table[columns["label"]])[0] if not is_missing(v))
        if columns["label"]
        else []
    )
    task = _task(model, table, columns["prediction"], seen)
    if task == "multiclass":
        per_class = [
            n for n in spare if re.match(r"(?i)p_|prob|score|pred", n) and not as_numbers(table[n])[1].any()
        ]
        columns["prediction"] = per_class if len(per_class) > 2 else None  # type: ignore[assignment]
    if model is None and not columns["prediction"]:
        raise InputError(f"With no --model, {data} needs a column of predictions, named such as `score`.")
    name = re.sub(r"[^\w.-]+", "_", model_path.stem if model_path else "model").lstrip(".-") or "model"
    hours = (np.ptp(times) / 3.6e9 if len(times) else 0) + 1
    window = (
        "1h" if len(times) / hours >= 500 and hours > 3 else "1d" if 24 * len(times) / hours >= 50 else "7d"
    )

    def line(key: str, value: Any, comment: str = "", indent: int = 4) -> str:
        text = " " * indent + f"{key}: {json.dumps(value, ensure_ascii=False)}"
        return f"{text:<44}  # {comment}" if comment else text

    def source(key: str, path: str, comment: str) -> str:
        return line(key, {"type": "file", "path": beside(path)}, comment)

    lines = ["# Paths are relative to this file. `monitor check` tries it out.", "monitors:"]
    lines += [line("- name", name, indent=2), line("task", task, "binary, multiclass or regression")]
    if model_path:
        place = "uri" if "uri" in model_settings else "path"
        lines.append(line("model", model_settings | {place: beside(model_path)}))
    else:
        lines.append("    # With no model, a surrogate is fitted to the logged predictions.")
    lines.append(source("predictions", data, "a file, a folder or a glob; it may grow"))
    lines.append(
        source("labels", labels, "late, partial or corrected")
        if labels
        else "    # labels: {type: file, path: labels.csv}  # if they come apart from the predictions"
    )
    lines.append(
        source("reference", reference, "a good period")
        if reference
        else "    # reference: {type: file, path: good.parquet}  # without it, the first windows are used"
    )
    lines += [
        "    columns:",
        line(
            "id", columns["id"], "" if columns["id"] else "none found: a row's place in its file stands in", 6
        ),
    ]
    lines.append(line("time", columns["time"], time_note, 6))
    for role, missing in (("prediction", "to have the model compared with the log"), ("label", "none found")):
        lines.append(
            line(role, columns[role], "", 6) if columns[role] else f"      # {role}: {role}  # {missing}"
        )
    if model is None or model.names is None:
        inputs = [
            name
            for name in spare
            if name not in columns.values() and name not in (columns["prediction"] or ())
        ]
        lines.append(line("features", inputs, "the model's inputs, in its order"))
    lines += _classes(task, model, seen, line)
    lines += [
        line("window", window, "aim at a few hundred rows or more"),
        line("timezone", "UTC", "of the windows, and of times with no zone"),
    ]
    lines += ["# notify:", '#   - {type: alertmanager, url: "http://localhost:9093"}']
    return "\n".join(lines) + "\n"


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


def _load(path: Path, pickle: bool) -> tuple[dict[str, str], Model]:
    ending = path.suffix.lower()
    if ending in (".pkl", ".pickle", ".joblib") and not pickle:
        raise InputError(f"Loading {path} runs the code in it. If you trust it, add --pickle.")
    kinds = ["sklearn"] if pickle else MODEL_TYPES.get(ending, ["xgboost", "lightgbm", "catboost"])
    choices = [{"type": kind, "path": str(path)} | ({"format": "pickle"} if pickle else {}) for kind in kinds]
    failures = []
    for choice in [{"type": "mlflow", "uri": str(path)}] if path.is_dir() else choices:
        try:
            loader = build("models", PluginSettings(**choice), Path.cwd(), str(path))
            # An ONNX graph does not say what its numbers mean; the labels settle that.
            return choice, loader.load(model_context("regression" if ending == ".onnx" else None))
        except InputError as error:
            failures.append(describe(error))
    raise InputError(failures[0])


def _named(role: str, names: Sequence[str]) -> str | None:
    return next((name for p in NAMES[role] for name in names if re.fullmatch(p, name_key(name))), None)


def _find_time(table: pa.Table, spare: Sequence[str]) -> tuple[str, np.ndarray, str]:
    likely = _named("time", table.column_names if not _named("time", spare) else spare)
    for name in [*([likely] if likely else []), *(n for n in spare if as_numbers(table[n][:100])[1].any())]:
        try:
            times = read_times(table[name], ZoneInfo("UTC"))[0]
        except InputError as error:
            return name, np.zeros(0), " ".join(str(error).split())
        if np.mean(times != NO_TIME) > 0.5:
            return name, times[times != NO_TIME], ""
    raise InputError(
        f"No column holds times. Found: {listed(table.column_names)}. Log when each row was scored."
    )


def _task(model: Model | None, table: pa.Table, prediction: str | None, seen: Sequence[str]) -> str:
    if model and (model.form is not None or model.classes):
        return model.task
    if len(seen) == 2:
        return "binary"
    if any(isinstance(spelling_key(value), str) for value in seen):
        return "multiclass"
    scores = as_numbers(table[prediction])[0] if prediction else np.array([-1.0])
    return "binary" if not seen and np.nanmin(scores) >= 0 and np.nanmax(scores) <= 1 else "regression"


def _classes(task: str, model: Model | None, seen: Sequence[str], line: Callable[..., str]) -> list[str]:
    known = [spelling_key(name) for name in (model and model.classes) or range(max(len(seen), 2))]
    if task == "regression" or all(spelling_key(value) in known for value in seen):
        return []
    if task == "multiclass":
        return [line("classes", seen, "CHECK: in the order of the model's outputs")]
    positive = next((value for value in seen if value.lower() in POSITIVE_WORDS), seen[-1])
    return [line("positive_label", positive, "CHECK: the label that a high score stands for")]
