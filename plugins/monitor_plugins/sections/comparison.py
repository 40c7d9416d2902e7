"""The served model against its challengers and earlier versions, on the same rows."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.attribution.attributor import Attributor
from monitor.core.blocks import Block, Chart, Table
from monitor.core.data.inputs import Inputs, encode
from monitor.core.errors import NotApplicable
from monitor.core.presentation.view import View
from monitor.core.stats.rows import Rows
from monitor_plugins.sections.probing import grid_of, ice, permutation_importance, scaled, some

COLUMNS = 8


class Comparison(Section, frozen=True):
    title = "Comparison"

    def build(self, view: View) -> list[Block]:
        others = view.load_challengers()
        if not others:
            raise NotApplicable("Name other models under `challengers`.")
        models = {"(served)": view.model} | others
        rows = some(view.after.labelled, 2000)
        # Each model has its own columns and category codes.
        encoded = {
            name: replace(rows, inputs=encode(model.features, rows.table)) for name, model in models.items()
        }
        predictions, speed = {}, {}
        for name, model in models.items():
            model.model.output(encoded[name].inputs[:1])  # The first call may load or compile.
            started = time.perf_counter()
            predictions[name] = model.baseline.loss.prediction(model.model.output(encoded[name].inputs))
            speed[name] = 1e6 * (time.perf_counter() - started) / len(rows)
        alike = np.nan_to_num(np.corrcoef([one[:, view.focus] for one in predictions.values()]))
        predictions["(their average)"] = np.mean(list(predictions.values()), axis=0)
        speed["(their average)"] = sum(speed.values())
        names = [view.series.features[at].name for at in view.top_columns(COLUMNS)]
        weights = [_importance(view, encoded[name], names, model) for name, model in models.items()]
        return [
            _leaderboard(view, rows, predictions, speed),
            Chart(
                "Permutation importance",
                c.matrix(names, list(models), np.transpose(weights), "importance"),
                "Scaled from 0 to 1 for each model.",
                half=True,
            ),
            Chart(
                "Correlation of predictions",
                c.matrix(list(models), list(models), alike, "correlation"),
                "The less alike, the more an average gains.",
                half=True,
            ),
            *(_responses(view, name, models, encoded) for name in names[:2]),
        ]


def _leaderboard(
    view: View, rows: Rows, predictions: dict[str, np.ndarray], speed: dict[str, float]
) -> Table:
    loss = view.series.baseline.loss
    body: list[Any] = []
    shown = loss.headline_metrics
    for name, prediction in predictions.items():
        metrics = view.metrics(prediction, rows)
        mean = float(np.average(loss.of_prediction(prediction, rows.label), weights=rows.weight))
        body.append([name, mean, *(metrics[key] for key in shown), round(speed[name], 1)])
    body.sort(key=lambda row: row[1])
    return Table(["model", "loss", *shown, "µs per row"], body, f"On a sample of {len(rows):,} rows")


def _position(inputs: Inputs, name: str) -> int | None:
    return next((at for at, feature in enumerate(inputs.features) if feature.name == name), None)


def _importance(view: View, rows: Rows, names: list[str], model: Attributor) -> np.ndarray:
    places = [_position(rows.inputs, name) for name in names]
    weights = np.zeros(len(names))
    weights[[place is not None for place in places]] = permutation_importance(
        view, rows, [p for p in places if p is not None], model
    )
    return scaled(weights)


def _responses(view: View, name: str, models: dict[str, Attributor], encoded: dict[str, Rows]) -> Chart:
    served = encoded["(served)"].inputs
    column = _position(served, name) or 0
    grid, texts = grid_of(served, column)
    numeric = served.features[column].levels is None
    parts = []
    for title, model in models.items():
        inputs = some(encoded[title], 300).inputs
        if (at := _position(inputs, name)) is not None:
            values = grid if numeric else np.array([inputs.features[at].code(text) for text in texts], float)
            mean = ice(view, inputs, at, values, model).mean(axis=1)
            parts.append(c.data(x=grid if numeric else texts, value=mean, name=title))
    x = c.number("x", name) if numeric else c.category("x", name)
    return Chart(f"Average response to {name}", c.lines(c.together(*parts), x, view.target), half=True)
