"""One model and one background: picks the exact route where there is one, else sampling."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from monitor.core.attribution.explained import Baseline, Explained
from monitor.core.attribution.sampling import Sampler
from monitor.core.data.inputs import Feature, Inputs
from monitor.core.errors import InputError, nearest
from monitor.core.losses import Loss
from monitor.core.model import Linear, Model
from monitor.core.trees.shapley import DEFAULT_MEMORY, TooDeep, TreeShapley

DEFAULT_DRAWS = 16


def group_features(
    features: Sequence[Feature], groups: Mapping[str, Sequence[str]]
) -> tuple[list[str], np.ndarray]:
    """The names that get a contribution, and the position among them of each input column."""
    columns = [feature.name for feature in features]
    owner: dict[str, str] = {}
    for group, members in groups.items():
        if group in columns and group not in members:
            raise InputError(f'feature_groups: "{group}" is a feature outside the group. Rename it.')
        for member in members:
            if member not in columns:
                raise InputError(f'feature_groups: no feature "{member}". {nearest(member, columns)}')
            if owner.setdefault(member, group) != group:
                raise InputError(f'feature_groups: "{member}" is in two groups. Keep it in one.')
    position: dict[str, int] = {}
    index = [position.setdefault(owner.get(name, name), len(position)) for name in columns]
    return list(position), np.array(index)


class Attributor:
    """`route` is "trees", "linear" or "sampling"; `why_sampled` gives the reason for the last."""

    def __init__(
        self,
        model: Model,
        background: Inputs,
        loss: Loss,
        groups: Mapping[str, Sequence[str]] | None = None,
        memory: int = DEFAULT_MEMORY,
        draws: int = DEFAULT_DRAWS,
    ) -> None:
        self._arguments = (model, background, loss, groups, memory, draws)
        self.model, self.features = model, background.features
        self.names, self.feature_of_column = group_features(self.features, groups or {})
        output = model.output(background)
        if not len(output) or not np.isfinite(output).all():
            raise InputError("The background needs at least one row, and a finite score for each.")
        self.route, self.why_sampled = "sampling", model.why_no_form
        if model.form is not None:
            matrix = model.transform(background)
            ours = self._form_output(matrix)
            # The libraries add up in float32, so they stray by this much themselves.
            if np.allclose(ours, output, rtol=1e-5, atol=1e-4 * output.std() + 1e-6):
                self.route, output = "linear" if isinstance(model.form, Linear) else "trees", ours
            else:
                self.why_sampled = "our reading of it does not give its own predictions"
        self.baseline = Baseline(loss, output)
        self._coupling = coupling = loss.coupling(output)
        self._sampler = Sampler(model.output, background, output, self.feature_of_column, coupling, draws)
        sources = model.source_column
        self._owner = self.feature_of_column if sources is None else self.feature_of_column[sources]
        self._trees: list[TreeShapley] = []
        if self.route == "linear":
            self._background_terms = self._terms(matrix)
        elif self.route == "trees" and isinstance(model.form, Sequence):
            budget = memory // len(model.form)
            try:
                self._trees = [
                    TreeShapley(trees, matrix, self._owner, len(self.names), coupling, budget)
                    for trees in model.form
                ]
            except TooDeep as error:
                self.route, self.why_sampled = "sampling", str(error)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Tables are quicker to build again than to send to another process.
        return Attributor, self._arguments

    def build_tables(self) -> None:
        for trees in self._trees:
            trees.build_tables()

    def output(self, inputs: Inputs) -> np.ndarray:
        if self.route == "sampling":
            return self.model.output(inputs)
        return self._form_output(self.model.transform(inputs))

    def explain(self, inputs: Inputs, threads: int = 1) -> Explained:
        if self.route == "sampling":
            return self.sample(inputs)[0]
        matrix = self.model.transform(inputs)
        if self.route == "linear":
            return self._explain_linear(matrix)
        parts = [trees.explain(matrix, threads) for trees in self._trees]
        output, shap, coupled = zip(*parts, strict=True)
        stacked = shap[0][..., None] if len(shap) == 1 else np.stack(shap, axis=2)
        return Explained(np.stack(output, axis=1), stacked, coupled[0])

    def sample(self, inputs: Inputs, label: np.ndarray | None = None) -> tuple[Explained, np.ndarray]:
        """The sampling route, and the standard error of each contribution if labels are given."""
        shape, draws = (len(inputs), len(self.names)), self._sampler.draws
        outputs = self.baseline.outputs
        output = np.empty((len(inputs), outputs))
        error = np.zeros(shape)
        shap, coupled = np.empty((*shape, outputs), np.float32), np.empty(shape, np.float32)
        for block, drawn in self._sampler.blocks(inputs):
            output[block] = drawn.output[::draws]
            shap[block] = drawn.shap.reshape(-1, draws, shape[1], outputs).mean(axis=1)
            coupled[block] = drawn.coupled.reshape(-1, draws, shape[1]).mean(axis=1)
            if label is not None:
                contributions = self.baseline.contributions(drawn, np.repeat(label[block], draws))
                spread = contributions.reshape(-1, draws, shape[1]).std(axis=1, ddof=2)
                error[block] = spread / np.sqrt(draws)
        return Explained(output, shap, coupled), error

    def _form_output(self, matrix: np.ndarray) -> np.ndarray:
        form = self.model.form
        if isinstance(form, Linear):
            return np.einsum("ij,jc->ic", matrix, form.weights) + form.intercept
        return np.stack([trees.predict(matrix) for trees in form or ()], axis=1)

    def _terms(self, matrix: np.ndarray) -> np.ndarray:
        """(rows, features, outputs): each feature's part of a linear model's sum."""
        assert isinstance(self.model.form, Linear)
        place = np.arange(len(self._owner)), self._owner
        shape = (len(self._owner), len(self.names))
        by_output = self.model.form.weights.T
        return np.stack([matrix @ sparse.csr_array((w, place), shape) for w in by_output], axis=2)

    def _explain_linear(self, matrix: np.ndarray) -> Explained:
        mean = self._background_terms.mean(axis=0)
        shap, others = self._terms(matrix) - mean, self._background_terms - mean
        output = self._form_output(matrix)
        row = self._coupling.row(output[:, 0])
        weights = self._coupling.background / len(others)
        coupled = (row * weights.sum(axis=0)).sum(axis=1, keepdims=True) * shap[..., 0]
        coupled -= np.einsum("ik,kf->if", row, weights.T @ others[..., 0])
        return Explained(output, shap.astype(np.float32), coupled.astype(np.float32))
