"""How the model takes noise, missing values and extremes."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core.blocks import Block, Table, Text
from monitor.core.rows import Rows
from monitor.core.view import View
from monitor_plugins.sections.probing import grid_of, ice, mean_loss, some, with_column

ROWS = 1000
NOISE = 0.1


class Sensitivity(Section, frozen=True):
    title: ClassVar[str] = "Sensitivity"

    features: int = Field(8, ge=1, description="How many are tried.")
    monotonic: dict[str, Literal["increasing", "decreasing"]] = Field(
        {}, description="Expected directions. Default: the way that each feature goes on average."
    )

    def build(self, view: View) -> list[Block]:
        rows, columns = some(view.after.rows, ROWS), view.top_columns(self.features)
        columns += [
            at for at, f in enumerate(view.series.features) if f.name in self.monotonic and at not in columns
        ]
        trials = {at: _trials(view, rows, at) for at in columns}
        header = ["feature", "noise", "missing", "lowest", "highest"]
        names = {at: view.series.features[at].name for at in columns}
        moves = [[names[at], *(move for move, _ in own)] for at, own in trials.items()]
        blocks: list[Block] = [Table(header, moves, f"Mean absolute change in the {view.target}")]
        if rows.has_label.any():
            blocks.append(
                Table(
                    header,
                    [[names[at], *(rise for _, rise in own)] for at, own in trials.items()],
                    "Rise in the loss",
                )
            )
        note = (
            f"Noise is {NOISE:g} standard deviations or, for a category, "
            f"another row's value in {NOISE:.0%} of rows. "
            "Lowest and highest set every row to the sample's extreme. "
            "A dash: it does not apply, or the model refuses it."
        )
        numeric = [at for at in columns if view.series.features[at].levels is None]
        turns = [row for at in numeric if (row := self._monotonicity(view, some(rows, 200), at))]
        table = Table(
            ["feature", "direction", "rows that go the other way", "largest step back"], turns, "Monotonicity"
        )
        return [*blocks, Text(note, note=True), *([table] if turns else []), _extremes(view)]

    def _monotonicity(self, view: View, rows: Rows, column: int) -> list[object] | None:
        grid, name = grid_of(rows.inputs, column)[0], view.series.features[column].name
        if len(grid) < 2:
            return None
        curves = ice(view, rows.inputs, column, grid)
        direction = self.monotonic.get(
            name, "increasing" if curves[-1].mean() >= curves[0].mean() else "decreasing"
        )
        curves = curves if direction == "increasing" else -curves
        back = (np.maximum.accumulate(curves) - curves).max(axis=0)
        return [name, direction, f"{np.mean(back > 0.01 * np.ptp(curves)):.0%}", back.max()]


def _trials(view: View, rows: Rows, column: int) -> list[tuple[float | None, float | None]]:
    """For each kind of change: how far predictions move, and how much the loss rises."""
    rng, values = np.random.default_rng(0), rows.inputs.matrix[:, column]
    known, usual, labelled = (values[np.isfinite(values)], view.predict(rows.inputs), rows[rows.has_label])
    changes = [np.where(rng.random(len(values)) < NOISE, rng.permutation(values), values), np.nan, None, None]
    if view.series.features[column].levels is None and len(known):
        changes = [values + rng.normal(0, NOISE * known.std(), len(values)), np.nan, known.min(), known.max()]

    def attempt(change: np.ndarray | float | None) -> tuple[float | None, float | None]:
        if change is None:
            return None, None
        inputs = with_column(rows.inputs, column, change)
        try:
            move = float(np.abs(view.predict(inputs) - usual).mean())
        except ValueError:
            return None, None
        if not len(labelled):
            return move, None
        return move, mean_loss(view, labelled, inputs[rows.has_label]) - mean_loss(
            view, labelled, labelled.inputs
        )

    return [attempt(change) for change in changes]  # type: ignore[arg-type]


def _extremes(view: View) -> Table:
    rows, names = view.after.rows, view.series.names
    prediction = view.series.baseline.loss.prediction(rows.explained.output)[:, view.focus]
    order, body = np.argsort(-prediction, kind="stable"), []
    for at, sign in [*((at, 1) for at in order[:3]), *((at, -1) for at in order[-3:])]:
        drivers = np.argsort(-sign * rows.explained.shap[at, :, view.focus])[:3]
        body.append([view.row_link(rows, at), prediction[at], ", ".join(names[driver] for driver in drivers)])
    return Table(["row", view.target, "driven by"], body, "The highest and lowest predictions")
