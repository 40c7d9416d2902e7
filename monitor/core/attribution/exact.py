"""Exact Shapley values of trees and linear models, and the chain rule through a curve around them."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from monitor.core.attribution.explained import Explained
from monitor.core.data.inputs import Inputs
from monitor.core.losses import Coupling
from monitor.core.model import Linear, Model, Part
from monitor.core.trees.shapley import TreeShapley

# A curve's slopes between a row and the background are kept to this many separable terms.
CURVE_LANES, BASIS_ROWS = 16, 200
PAIRS_AT_ONCE = 2_000_000


def output_of(parts: Sequence[Part], inputs: Inputs) -> np.ndarray:
    """(rows, outputs), from the forms and not from the library."""
    total = np.zeros((len(inputs), 1))
    for part in parts if len(inputs) else ():
        inner = _form_output(part.model, part.model.transform(inputs))
        total = total + (part.curve(inner[:, 0])[:, None] if part.curve else inner)
    return total


def _form_output(model: Model, matrix: np.ndarray) -> np.ndarray:
    if not isinstance(form := model.form, Linear):
        return np.stack([trees.predict(matrix) for trees in form or ()], axis=1)
    # Not a dense matrix product: BLAS rounds differently for different numbers of rows.
    sums = matrix @ form.weights if sparse.issparse(matrix) else np.einsum("ij,jc->ic", matrix, form.weights)
    return sums + form.intercept


class ExactPart:
    """One part of a model, against a background on which the whole model gives `output`."""

    def __init__(
        self,
        part: Part,
        background: Inputs,
        output: np.ndarray,
        feature_of_column: np.ndarray,
        coupling: Coupling,
        memory: int,
    ) -> None:
        self._model, self._curve, self._coupling = part.model, part.curve, coupling
        sources, form = part.model.source_column, part.model.form
        self._owner = feature_of_column if sources is None else feature_of_column[sources]
        self._features = int(feature_of_column.max()) + 1
        matrix = part.model.transform(background)
        if part.curve:
            self._inner = _form_output(part.model, matrix)[:, 0]
            coupling = Coupling(self._slope_basis(output), coupling.row)
            self._onto_basis = np.linalg.pinv(coupling.background).T
        self._weights = coupling.background / len(background)
        self._trees: list[TreeShapley] = []
        if isinstance(form, Linear):
            self._background_terms = self._terms(matrix)
        elif form is not None:
            budget = memory // len(form)
            self._trees = [
                TreeShapley(t, matrix, self._owner, self._features, coupling, budget) for t in form
            ]

    def build_tables(self) -> None:
        for trees in self._trees:
            trees.build_tables()

    def explain(self, inputs: Inputs, threads: int, output: np.ndarray | None) -> Explained:
        """`output` is the whole model's, which sets the loss's slope. None if this form is all of it."""
        matrix = self._model.transform(inputs)
        if self._curve is None:
            return self._weighted(
                matrix, threads, None if output is None else self._coupling.row(output[:, 0])
            )
        assert output is not None
        inner = _form_output(self._model, matrix)[:, 0]
        factors = np.empty((2, len(inner), CURVE_LANES))
        step = max(1, PAIRS_AT_ONCE // len(self._inner))
        for block in (slice(start, start + step) for start in range(0, len(inner), step)):
            factors[:, block] = self._slopes(inner[block], output[block]) @ self._onto_basis
        shap = self._weighted(matrix, threads, factors[0]).coupled
        coupled = self._weighted(matrix, threads, factors[1]).coupled if factors[1].any() else shap * 0
        return Explained(self._curve(inner)[:, None], shap[..., None], coupled)

    def _slopes(self, inner: np.ndarray, output: np.ndarray) -> np.ndarray:
        """(2, rows, background rows): the curve's slope for each pair, and that times the loss's."""
        assert self._curve is not None
        tiny = 1e-6 * (self._inner.std() or 1.0)
        start = self._curve(self._inner)
        gap, rise = inner[:, None] - self._inner, self._curve(inner)[:, None] - start
        near = np.abs(gap) < tiny
        slopes = np.where(near, self._curve(self._inner + tiny) - start, rise) / np.where(near, tiny, gap)
        return np.stack([slopes, slopes * self._coupling.pairs(output[:, 0])])

    def _slope_basis(self, output: np.ndarray) -> np.ndarray:
        """(background rows, lanes). With 1 and the inner output among them, values add up exactly."""
        some = np.argsort(self._inner)[np.linspace(0, len(output) - 1, BASIS_ROWS).astype(int)]
        slopes = self._slopes(self._inner[some], output[some]).reshape(-1, len(output))
        slopes /= np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)
        first = np.linalg.qr(np.c_[np.ones(len(output)), self._inner - self._inner.mean()])[0]
        rest = np.linalg.svd(slopes - slopes @ first @ first.T, full_matrices=False)[2]
        basis = np.linalg.qr(np.c_[first, rest[: CURVE_LANES - 2].T])[0] * np.sqrt(len(output))
        return np.pad(basis * np.sign(basis[0, 0]), ((0, 0), (0, CURVE_LANES - basis.shape[1])))

    def _weighted(self, matrix: np.ndarray, threads: int, factors: np.ndarray | None) -> Explained:
        """The form's own values; `coupled` has each pair weighted by the row's `factors`."""
        if self._trees:
            output, shap, coupled = zip(
                *(t.explain(matrix, threads, factors) for t in self._trees), strict=True
            )
            stacked = shap[0][..., None] if len(shap) == 1 else np.stack(shap, axis=2)
            return Explained(np.stack(output, axis=1), stacked, coupled[0])
        mean = self._background_terms.mean(axis=0)
        values, others = self._terms(matrix) - mean, self._background_terms - mean
        sums = _form_output(self._model, matrix)
        row = self._coupling.row(sums[:, 0]) if factors is None else factors
        weighted = (row * self._weights.sum(axis=0)).sum(axis=1, keepdims=True) * values[..., 0]
        weighted -= np.einsum("ik,kf->if", row, self._weights.T @ others[..., 0])
        return Explained(sums, values.astype(np.float32), weighted.astype(np.float32))

    def _terms(self, matrix: np.ndarray) -> np.ndarray:
        """(rows, features, outputs): each feature's part of a linear model's sum."""
        assert isinstance(self._model.form, Linear)
        place, shape = (np.arange(len(self._owner)), self._owner), (len(self._owner), self._features)
        terms = (matrix @ sparse.csr_array((w, place), shape) for w in self._model.form.weights.T)
        return np.stack([t.toarray() if sparse.issparse(t) else t for t in terms], axis=2)
