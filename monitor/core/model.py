"""The neutral form that a model plugin turns a library's model into."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from monitor.core.data.inputs import Feature, Inputs, holds_text, levels_in, require_columns
from monitor.core.data.values import distinct, with_names
from monitor.core.errors import InputError
from monitor.core.losses import Link
from monitor.core.trees.form import Ensemble

# Categories by column position: None marks a number, () a category whose levels the data must supply.
Levels = dict[int, tuple[Any, ...] | None]


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray  # (columns, outputs)
    intercept: np.ndarray  # (outputs,)


@dataclass(frozen=True)
class Model:
    """`output` is all that a model must have; `form` makes it exact and fast."""

    link: Link
    # The library's own answer on the scale of `link`: (rows, outputs). A binary model has one.
    output: Callable[[Inputs], np.ndarray]
    # Input columns. None if the model knows only their number, or not even that.
    names: Sequence[str] | None = None
    width: int | None = None
    levels: Levels = field(default_factory=dict)  # columns that are left out are inferred from the data
    classes: tuple[Any, ...] | None = None
    # One ensemble per output, or weights, over the matrix that `transform` gives.
    form: Sequence[Ensemble] | Linear | None = None
    transform: Callable[[Inputs], np.ndarray] = Inputs.known
    # The input column that each column of that matrix comes from, if not itself.
    source_column: np.ndarray | None = None
    why_no_form: str = "only its predictions are available"
    # Whether cells left out of a sparse matrix mean "missing" to it, and not zero.
    sparse_is_missing: bool = False
    # For libraries that spell names their own way, as LightGBM writes "a b" as "a_b".
    spell: Callable[[str], str] = str
    # For a model that stores its levels damaged: by position, (name, values seen) -> levels.
    repair_levels: Mapping[int, Callable[[str, list[str]], tuple[Any, ...] | None]] = field(
        default_factory=dict
    )
    importance: np.ndarray | None = None  # the library's own, by input column
    description: str = "a model"

    @property
    def task(self) -> Literal["binary", "multiclass", "regression"]:
        if self.link in ("identity", "log"):
            return "regression"
        return "multiclass" if self.link == "softmax" or len(self.classes or ()) > 2 else "binary"

    def features(
        self, sample: pa.Table, offered: Sequence[str], categories: Mapping[str, Sequence[Any]], where: str
    ) -> list[Feature]:
        """The input columns. `categories`, then `sample`, supply what the model does not know."""
        names = self._names(sample.column_names, offered, where)
        sample = with_names(sample, names)
        require_columns(sample.column_names, names, where)
        features = []
        for index, name in enumerate(names):
            levels = self.levels.get(index)
            if name in categories and not levels and self.levels.get(index, ()) is not None:
                levels = tuple(categories[name])
            elif index in self.repair_levels:
                levels = self.repair_levels[index](name, distinct(sample[name])[0])
            elif levels == () or (index not in self.levels and holds_text(sample[name])):
                levels = levels_in(sample[name])
            features.append(Feature(name, levels))
        return features

    def _names(self, present: Sequence[str], offered: Sequence[str], where: str) -> list[str]:
        if self.names is not None:
            as_stored = {self.spell(name): name for name in present} | {n: n for n in present}
            return [as_stored.get(name, name) for name in self.names]
        if self.width not in (None, len(offered)):
            raise InputError(
                f"The model takes {self.width} unnamed columns, but {where} offers "
                f"{len(offered)}. List them, in the model's order, under `features`."
            )
        return list(offered)

    def flipped(self) -> "Model":
        """The same binary model, with its other class as the positive one."""
        shift = 1.0 if self.link == "probability" else 0.0
        form = self.form
        if isinstance(form, Linear):
            form = Linear(-form.weights, shift - form.intercept)
        elif form is not None:
            trees = copy.copy(form[0])
            trees.offset = shift - trees.offset
            trees.nodes = trees.nodes._replace(value=-trees.nodes.value)
            form = [trees]
        return replace(self, form=form, output=lambda inputs: shift - self.output(inputs))
