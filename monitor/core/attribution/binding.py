"""Determines a model's classes and loss, from the model, the settings and labels seen."""

from collections.abc import Sequence
from typing import Any

from monitor.core.data.inputs import Inputs
from monitor.core.data.labels import Labels, binary_labels, is_flipped
from monitor.core.data.values import is_missing, spelling_key
from monitor.core.errors import InputError, listed
from monitor.core.losses import Loss, LossName
from monitor.core.model import Model


def bind(
    model: Model,
    background: Inputs,
    *,
    task: str | None,
    loss: LossName | None,
    quantile: float,
    power: float,
    positive_label: Any,
    classes: Sequence[Any] | None,
    labels_seen: list[str],
) -> tuple[Model, Loss, Labels]:
    """The model, oriented to the positive class, with its loss and its label coding."""
    outputs = model.output(background[:1]).shape[1]
    model_task, classifies = model.task, model.task != "regression"
    if outputs > 1 and not classifies:
        raise InputError("This model has several targets. Monitor one model per target.")
    if task not in (None, model_task):
        raise InputError(f"The task is set to {task}, but this is a {model_task} model.")
    known = tuple(classes) if classes else _all_named(model.classes, labels_seen)
    if classes and set(map(spelling_key, classes)) == set(map(spelling_key, model.classes or ())):
        known = model.classes  # It knows their order best.
        positive_label = classes[-1] if positive_label is None else positive_label
    if model_task == "regression":
        labels = Labels(None)
    elif model_task == "binary":
        labels = binary_labels(known, positive_label, labels_seen)
        model = oriented(model, known, labels)
    else:
        labels = Labels(tuple(map(str, known or range(outputs))))
    if classifies and len(labels.classes or ()) != max(outputs, 2):
        raise InputError(f"The model has {max(outputs, 2)} classes, but `classes` lists another number.")
    name = loss or ("log_loss" if classifies else "squared_error")
    return model, Loss(name, model.link, quantile, power), labels


def oriented(model: Model, classes: Sequence[Any] | None, labels: Labels) -> Model:
    """A binary model whose output is that of the positive label."""
    return model.flipped() if model.task == "binary" and is_flipped(tuple(classes or ()), labels) else model


def _all_named(classes: tuple[Any, ...] | None, seen: list[str]) -> tuple[Any, ...] | None:
    """A model may name only the classes that it has predicted. One more can be told from the labels."""
    if not classes or None not in classes:
        return classes
    named = [name for name in classes if name is not None]
    keys = set(map(spelling_key, named))
    others = [label for label in seen if not is_missing(label) and spelling_key(label) not in keys]
    if len(others) != 1 or len(named) != len(classes) - 1:
        raise InputError(f"The model names only the classes {listed(named)}. List all under `classes`.")
    return tuple(others[0] if name is None else name for name in classes)
