"""How much each feature matters, by three different questions."""

import numpy as np
from pydantic import Field
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from monitor.contracts import Section
from monitor.core import charts
from monitor.core.blocks import Block, Chart, Text
from monitor.core.errors import NotApplicable
from monitor.core.presentation.view import View
from monitor.core.stats.metrics import per_class
from monitor.core.stats.rows import Rows
from monitor_plugins.sections.probing import design, permutation_importance, scaled, some

CANDIDATES = 25


class Importance(Section, frozen=True):
    title = "Importance"

    features: int = Field(10, ge=1, description="How many are shown.")

    def build(self, view: View) -> list[Block]:
        columns, built_in = view.top_columns(self.features), view.model.model.importance
        names, measures = [view.series.features[at].name for at in columns], {}
        if built_in is not None:
            measures["the model's own"] = scaled(built_in)[columns]
        try:
            periods, notes = view.periods(labelled=True), []
        except NotApplicable as reason:
            periods, notes = [], [Text(str(reason), note=True)]
        for name, rows in periods:
            measures[f"permutation, {name}"] = scaled(permutation_importance(view, some(rows, 2000), columns))
        if periods:
            measures[f"left out, {periods[-1][0]}"] = scaled(_left_out(view, periods[-1][1], columns))
        if not measures:
            raise NotApplicable("This needs labels, or a model that reports its own importances.")
        caption = (
            "Each column is scaled from 0 to 1. Permutation: the rise in loss when the feature is shuffled; "
            "a fall to 0 means that it has stopped helping. Left out: the rise when a small model is "
            "refitted without it, so a feature with a good substitute scores low."
        )
        spec = charts.matrix(names, list(measures), np.array(list(measures.values())).T, "importance")
        return [Chart("Importance of the main features", spec, caption), *notes]


def _left_out(view: View, rows: Rows, columns: list[int]) -> np.ndarray:
    """Leave one covariate out, on a stand-in: the served model cannot be trained again here."""
    loss = view.series.baseline.loss
    matrix, meaning = design(rows.inputs, view.top_columns(max(CANDIDATES, len(columns))))
    source = np.array([column for column, _ in meaning])
    train = np.arange(len(rows)) % 3 > 0
    if len(np.unique(rows.label[train])) < 2 or matrix.shape[1] < 2:
        return np.zeros(len(columns))

    def held_out_loss(without: int | None) -> float:
        kept = np.where(source == without, 0, matrix)
        kind = HistGradientBoostingClassifier if loss.classifies else HistGradientBoostingRegressor
        small = kind(max_iter=30, learning_rate=0.15, max_depth=3, early_stopping=False, random_state=0)
        small.fit(kept[train], rows.label[train])
        if not loss.classifies:
            return float(np.mean((small.predict(kept[~train]) - rows.label[~train]) ** 2))
        proba = np.full_like(per_class(rows.explained.output[~train]), 1e-6)
        proba[:, small.classes_.astype(int)] = small.predict_proba(kept[~train])
        return float(loss.of_prediction(proba, rows.label[~train]).mean())

    return np.array([held_out_loss(column) for column in columns]) - held_out_loss(None)
