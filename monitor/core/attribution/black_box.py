"""A model of which only the predictions are known."""

from collections.abc import Callable
from typing import Any

import numpy as np

from monitor.core.data.inputs import Inputs
from monitor.core.errors import InputError
from monitor.core.losses import Link, to_output
from monitor.core.model import Model

LINK_OF_TASK: dict[str, Link] = {"binary": "logit", "multiclass": "softmax", "regression": "identity"}


def black_box(predict: Callable[[Inputs], Any], task: str | None, **known: Any) -> Model:
    """`predict` gives probabilities (of the positive class, or of each) or regression values."""
    if task is None:
        raise InputError('State the task of this model: "binary", "multiclass" or "regression".')
    link = LINK_OF_TASK[task]

    def output(inputs: Inputs) -> np.ndarray:
        answer = predict(inputs)
        try:
            prediction = np.asarray(answer, float).reshape(len(inputs), -1)
        except (TypeError, ValueError) as error:
            raise InputError(f"The model must return numbers for each row: {error}") from error
        if task == "binary" and prediction.shape[1] == 2:
            prediction = prediction[:, 1:]
        if (prediction.shape[1] > 1) != (task == "multiclass"):
            raise InputError(f"The model gave {prediction.shape[1]} numbers a row for a {task} task.")
        if task != "regression" and ((prediction < 0) | (prediction > 1 + 1e-6)).any():
            raise InputError("The model must return probabilities, between 0 and 1.")
        return to_output(link, prediction)

    return Model(link, output, **known)


def adopt_black_box(fitted: Any, task: str | None) -> Model:
    """Anything with `predict_proba` or `predict`, or a function of a DataFrame."""
    predict = getattr(fitted, "predict_proba", None) or getattr(fitted, "predict", fitted)
    if not callable(predict):
        raise InputError(f"{type(fitted).__name__} is not a fitted model or a function.")
    classes = getattr(fitted, "classes_", None)
    if classes is not None:
        if not hasattr(fitted, "predict_proba"):
            raise InputError(
                f"{type(fitted).__name__} gives no probabilities, so it has no loss to split. "
                "Wrap it in CalibratedClassifierCV."
            )
        classes = tuple(np.asarray(classes).tolist())
        task = "binary" if len(classes) == 2 else "multiclass"
    elif task is None and hasattr(fitted, "predict") and not hasattr(fitted, "predict_proba"):
        task = "regression"
    names = getattr(fitted, "feature_names_in_", None)
    width = getattr(fitted, "n_features_in_", None)
    takes_array = names is None and width is not None

    def call(inputs: Inputs) -> Any:
        return predict(inputs.frame().to_numpy() if takes_array else inputs.frame())

    return black_box(
        call,
        task,
        names=None if names is None else list(names),
        width=width,
        classes=classes,
        description=getattr(fitted, "__name__", type(fitted).__name__),
    )
