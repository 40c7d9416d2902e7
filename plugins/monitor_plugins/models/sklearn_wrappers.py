"""Calibrations and target transforms: a monotone curve around an exact model is exact too."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from monitor.core.losses import Link, predict, to_output
from monitor.core.model import Model, Part

Read = Callable[[Any], Model]


def read_calibrated(fitted: Any, box: Model, read: Read) -> Model:
    """Its probability is the mean of its members', of which cross-validation leaves one a fold."""
    pairs = fitted.calibrated_classifiers_
    if box.task != "binary":
        return replace(box, why_no_form="its calibration mixes the classes")
    # A sigmoid is a straight line in log odds. Isotonic probabilities can be 0 or 1, which have none.
    link: Link = "logit" if len(pairs) == 1 and fitted.method == "sigmoid" else "probability"

    def part(pair: Any) -> Part:
        inner = read(pair.estimator)

        def curve(output: np.ndarray) -> np.ndarray:
            response = output if hasattr(pair.estimator, "decision_function") else predict(inner.link, output)
            if fitted.method == "temperature" and not hasattr(pair.estimator, "decision_function"):
                response = np.c_[1 - response, response]
            probability = np.reshape(pair.calibrators[0].predict(response), (len(output), -1))[:, -1]
            return to_output(link, probability) / len(pairs)

        return Part(inner, curve)

    return _of_parts(box, link, [part(pair) for pair in pairs])


def read_transformed_target(fitted: Any, box: Model, read: Read) -> Model:
    inner = read(fitted.regressor_)

    def curve(output: np.ndarray) -> np.ndarray:
        return np.ravel(fitted.transformer_.inverse_transform(predict(inner.link, output)[:, None]))

    return _of_parts(box, "identity", [Part(inner, curve)])


def _of_parts(box: Model, link: Link, parts: list[Part]) -> Model:
    first = parts[0].model
    box = replace(box, description=f"{box.description} around {first.description}")
    if inexact := [part.model for part in parts if part.model.form is None]:
        return replace(box, why_no_form=inexact[0].why_no_form)
    columns = {name: getattr(first, name) for name in ("levels", "kinds", "repair_levels", "spell")}
    return replace(on_link(box, link), parts=parts, importance=first.importance, **columns)


def on_link(box: Model, link: Link) -> Model:
    """The library's own answers on another scale, where they are the judge of our reading of its parts."""
    return replace(
        box, link=link, output=lambda inputs: to_output(link, predict(box.link, box.output(inputs)))
    )
