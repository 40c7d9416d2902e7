"""What a report section is given. Anything costly is fetched on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

import numpy as np

from monitor.core.attribution.attributor import Attributor
from monitor.core.blocks import Link
from monitor.core.data.inputs import Inputs
from monitor.core.data.tables import ID
from monitor.core.data.windowing import Windowing
from monitor.core.errors import NotApplicable
from monitor.core.incidents import Incident
from monitor.core.losses import one_hot
from monitor.core.presentation.row_explanation import UNITS
from monitor.core.presentation.trace import Trace
from monitor.core.stats.metrics import Metrics, classifier_metrics, per_class, regression_metrics
from monitor.core.stats.rows import Rows
from monitor.core.stats.series import Series, one_number
from monitor.core.stats.window import MIN_ROWS, Window
from monitor.core.status import Status

TITLES = {
    "reference": "reference",
    "now": "period",
    "before": "time before the onset",
    "after": "time since the onset",
}


@dataclass(frozen=True)
class Period:
    name: str
    load_rows: Callable[[], Rows | None]
    load_windows: Callable[[], Sequence[Window]]
    load_totals: Callable[[], Sequence[Window]]

    @property
    def title(self) -> str:
        """For sentences; `name` is for legends."""
        return TITLES[self.name]

    @cached_property
    def sample(self) -> Rows | None:
        return self.load_rows()

    @property
    def rows(self) -> Rows:
        """A seeded, bounded sample in which every row has SHAP values."""
        if self.sample is None or len(self.sample) < MIN_ROWS:
            raise NotApplicable(f"This needs more rows than the {self.title} has.")
        return self.sample

    @cached_property
    def labelled(self) -> Rows:
        if np.count_nonzero(self.rows.has_label) < MIN_ROWS:
            raise NotApplicable(f"This needs more labels than the {self.title} has.")
        return self.rows[self.rows.has_label]

    @cached_property
    def windows(self) -> Sequence[Window]:
        """With their `stats`; of a long period, the newest."""
        return self.load_windows()

    @cached_property
    def totals(self) -> Sequence[Window]:
        """All of its windows, without their `stats`."""
        return self.load_totals()


@dataclass(frozen=True)
class View:
    monitor: str
    series: Series
    windowing: Windowing
    status: Status
    trace: Trace  # the history to draw, which reaches back before `after`
    versions: Sequence[tuple[datetime, str]]  # where each later series begins
    incidents: Sequence[Incident]  # those that overlap `after`
    # The reference against now, or the windows before an incident's onset against those since.
    before: Period
    after: Period
    span: tuple[datetime, datetime]  # of `after`
    settings: dict[str, Any]  # task, window, threshold and explain_rows
    load_model: Callable[[], Attributor]
    load_challengers: Callable[[], dict[str, Attributor]]
    load_row: Callable[[str], Rows]
    group_columns: Sequence[str] = ()
    incident: Incident | None = None
    chosen_row: Rows | None = None

    @cached_property
    def model(self) -> Attributor:
        return self.load_model()

    def periods(self, labelled: bool = False) -> list[tuple[str, Rows]]:
        """(name, rows) of `before`, if it has enough, and of `after`."""
        try:
            earlier = [(self.before.name, self.before.labelled if labelled else self.before.rows)]
        except NotApplicable:
            earlier = []
        return [*earlier, (self.after.name, self.after.labelled if labelled else self.after.rows)]

    @cached_property
    def focus(self) -> int:
        """The output to chart: the only one or, of several classes, the one predicted most."""
        return int(self.series.baseline.loss.prediction(self.series.baseline.background).mean(0).argmax())

    @property
    def target(self) -> str:
        classes = self.series.labels.classes
        if classes is None:
            return "prediction"
        return f"probability of {classes[self.focus if len(classes) > 2 else 1]}"

    @property
    def output_unit(self) -> str:
        return UNITS.get(self.series.baseline.loss.link, self.target)

    def predict(self, inputs: Inputs, model: Attributor | None = None) -> np.ndarray:
        """(rows,): the `target`, by the monitor's model or another."""
        model = model or self.model
        return model.baseline.loss.prediction(model.output(inputs))[:, self.focus]

    def outcomes(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each row's `target` as predicted and, if the row has a label, as it came out."""
        prediction = self.series.baseline.loss.prediction(rows.explained.output)
        actual = rows.label if prediction.shape[1] == 1 else 1.0 * (rows.label == self.focus)
        return prediction[:, self.focus], actual

    def metrics(self, prediction: np.ndarray, rows: Rows) -> Metrics:
        """Of (rows, outputs) predictions for labelled rows."""
        if not self.series.baseline.loss.classifies:
            return regression_metrics(prediction[:, 0], rows.label, rows.weight)
        proba = per_class(prediction)
        truth = one_hot(rows.label, proba.shape[1]) * rows.weight[:, None]
        return classifier_metrics(proba, truth, self.settings["threshold"])

    def contributions(self, rows: Rows) -> np.ndarray:
        return self.series.baseline.contributions(rows.explained, rows.label)

    def loss(self, rows: Rows) -> np.ndarray:
        return self.series.baseline.loss.value(rows.explained.output, rows.label)

    def top_columns(self, count: int) -> list[int]:
        """Input columns, culprits first, then by their mean absolute SHAP value."""
        size = np.abs(one_number(self.after.rows.explained.shap)).mean(axis=0)
        incidents = [self.incident] if self.incident else self.incidents
        blamed = {incident.feature for incident in incidents if incident.severity == "critical"}
        owners = self.series.feature_of_column
        rank = [(self.series.names[owner] not in blamed, -size[owner]) for owner in owners]
        return sorted(range(len(owners)), key=rank.__getitem__)[:count]

    def row_link(self, rows: Rows, at: int) -> Link:
        name = rows.table[ID][int(at)].as_py()
        return Link(name, f"/monitors/{quote(self.monitor)}/row?{urlencode({'id': name})}")
