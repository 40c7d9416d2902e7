"""Determines a model's classes and loss, from the model, the settings and labels seen."""

from collections.abc import Sequence
from typing import Any

from monitor.core.data.inputs import Inputs
from monitor.core.data.labels import Labels, binary_labels, is_flipped
from monitor.core.errors import InputError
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
    known = tuple(classes) if classes else model.classes
    if model_task == "regression":
        labels = Labels(None)
    elif model_task == "binary":
        labels = binary_labels(known, positive_label, labels_seen)
        model = model.flipped() if is_flipped(known, labels) else model
    else:
        labels = Labels(tuple(map(str, known or range(outputs))))
    if classifies and len(labels.classes or ()) != max(outputs, 2):
        raise InputError(f"The model has {max(outputs, 2)} classes, but `classes` lists another number.")
    name = loss or ("log_loss" if classifies else "squared_error")
    return model, Loss(name, model.link, quantile, power), labels
