"""Stored rows, joined with all that is known of them."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from monitor.core.attribution.explained import Explained
from monitor.core.data.inputs import Inputs, encode
from monitor.core.data.tables import TIME
from monitor.core.data.values import stack


@dataclass(frozen=True)
class Rows:
    table: pa.Table  # as the source gave it, with ID and TIME
    inputs: Inputs
    explained: Explained
    label: np.ndarray  # NaN until it comes
    bad_label: np.ndarray  # flags: one came, but cannot be used
    logged: np.ndarray | None  # the served prediction, shaped like `explained.output`
    weight: np.ndarray

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        """A subset, by positions or flags."""
        rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return replace(
            self,
            table=self.table.take(rows),
            inputs=self.inputs[rows],
            explained=self.explained[rows],
            label=self.label[rows],
            bad_label=self.bad_label[rows],
            logged=None if self.logged is None else self.logged[rows],
            weight=self.weight[rows],
        )

    @property
    def time(self) -> np.ndarray:
        return np.asarray(self.table[TIME])

    @property
    def scored(self) -> np.ndarray:
        return np.isfinite(self.explained.output).all(axis=1)

    @property
    def has_shap(self) -> np.ndarray:
        return self.scored & ~np.isnan(self.explained.coupled[:, 0])

    @property
    def has_label(self) -> np.ndarray:
        return self.scored & ~np.isnan(self.label)


@dataclass(frozen=True)
class Sample:
    """Rows as they were served, by any version."""

    table: pa.Table
    inputs: Inputs
    prediction: np.ndarray  # (rows, outputs)
    label: np.ndarray  # NaN where there is none
    weight: np.ndarray
    series: np.ndarray

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, flags: np.ndarray) -> "Sample":
        arrays = (a[flags] for a in (self.prediction, self.label, self.weight, self.series))
        return Sample(self.table.filter(flags), self.inputs[flags], *arrays)

    def __add__(self, later: "Sample") -> "Sample":
        table = stack([self.table, later.table])
        arrays = (
            np.concatenate([vars(s)[name] for s in (self, later)])
            for name in ("prediction", "label", "weight", "series")
        )
        return Sample(table, encode(self.inputs.features, table), *arrays)

    @property
    def labelled(self) -> "Sample":
        return self[~np.isnan(self.label)]
