"""How the model takes noise, missing values and extremes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from pydantic import Field

from monitor.contracts import Section
from monitor.core.blocks import Block, Table, Text
from monitor.core.presentation.view import View
from monitor.core.stats.rows import Rows
from monitor_plugins.sections.probing import grid_of, ice, mean_loss, some

ROWS = 1000
NOISE = 0.1
HEADER = ("feature", "noise", "missing", "lowest", "highest")
Figures = list[float | None]


class Sensitivity(Section, frozen=True):
    title = "Sensitivity"

    features: int = Field(8, ge=1, description="How many are tried.")
    monotonic: dict[str, Literal["increasing", "decreasing"]] = Field(
        {}, description="Expected directions. Default: the way that each feature goes on average."
    )

    def build(self, view: View) -> list[Block]:
        rows = some(view.after.rows, ROWS)
        columns = view.top_columns(self.features)
        columns += [
            at for at, f in enumerate(view.series.features) if f.name in self.monotonic and at not in columns
        ]
        names = [view.series.features[at].name for at in columns]
        moves, rises = zip(*(_trials(view, rows, at) for at in columns), strict=True)

        def table(figures: Sequence[Figures], title: str) -> Table:
            return Table(HEADER, [[name, *cells] for name, cells in zip(names, figures, strict=True)], title)

        blocks: list[Block] = [table(moves, f"Mean absolute change in the {view.target}")]
        if rows.has_label.any():
            blocks.append(table(rises, "Rise in the loss"))
        note = (
            f"Noise is {NOISE:g} standard deviations or, for a category, "
            f"another row's value in {NOISE:.0%} of rows. "
            "Lowest and highest set every row to the sample's extreme. "
            "A dash: it does not apply, or the model refuses it."
        )
        blocks.append(Text(note, note=True))
        numeric = [at for at in columns if view.series.features[at].levels is None]
        if turns := [row for at in numeric if (row := self._monotonicity(view, some(rows, 200), at))]:
            header = ["feature", "direction", "rows that go the other way", "largest step back"]
            blocks.append(Table(header, turns, "Monotonicity"))
        return [*blocks, _extremes(view)]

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


def _trials(view: View, rows: Rows, column: int) -> tuple[Figures, Figures]:
    """For each kind of change: how far predictions move, and how much the loss rises."""
    rng, values = np.random.default_rng(0), rows.inputs.matrix[:, column]
    known = values[np.isfinite(values)]
    changes: list[np.ndarray | float]
    changes = [np.where(rng.random(len(values)) < NOISE, rng.permutation(values), values), np.nan]
    if view.series.features[column].levels is None and len(known):
        changes = [values + rng.normal(0, NOISE * known.std(), len(values)), np.nan, known.min(), known.max()]

    usual, labelled = view.predict(rows.inputs), rows[rows.has_label]
    usual_loss = mean_loss(view, labelled, labelled.inputs) if len(labelled) else None
    moves: Figures = [None] * len(HEADER[1:])
    rises = moves.copy()
    for at, change in enumerate(changes):
        inputs = rows.inputs.with_column(column, change)
        with suppress(ValueError):  # The model refuses it.
            moves[at] = float(np.abs(view.predict(inputs) - usual).mean())
            if usual_loss is not None:
                rises[at] = mean_loss(view, labelled, inputs[rows.has_label]) - usual_loss
    return moves, rises


def _extremes(view: View) -> Table:
    rows, names = view.after.rows, view.series.names
    prediction = view.outcomes(rows)[0]
    order, body = np.argsort(-prediction, kind="stable"), []
    for at, sign in [*((at, 1) for at in order[:3]), *((at, -1) for at in order[-3:])]:
        drivers = np.argsort(-sign * rows.explained.shap[at, :, view.focus])[:3]
        body.append([view.row_link(rows, at), prediction[at], ", ".join(names[driver] for driver in drivers)])
    return Table(["row", view.target, "driven by"], body, "The highest and lowest predictions")
