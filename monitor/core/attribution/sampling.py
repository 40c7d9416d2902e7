"""Shapley values of any model, from antithetic permutations scored in large batches.

Reference: Mitchell et al. 2022, "Sampling permutations for Shapley value estimation", JMLR 23.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from monitor.core.attribution.explained import Explained
from monitor.core.data.inputs import Inputs
from monitor.core.losses import Coupling

CELLS_PER_CALL = 4_000_000
ROWS_PER_CALL = 100_000


@dataclass(frozen=True)
class Sampler:
    """A *draw* is one background row, with one order of the features and its reverse."""

    score: Callable[[Inputs], np.ndarray]
    background: Inputs
    background_output: np.ndarray
    feature_of_column: np.ndarray
    coupling: Coupling
    draws: int

    def blocks(self, inputs: Inputs) -> Iterator[tuple[slice, Explained]]:
        """For each block of rows, its draws as `draws` consecutive rows. Every draw adds up."""
        per_row = 2 * self.draws * (self.feature_of_column.max() + 1)
        most = min(ROWS_PER_CALL, CELLS_PER_CALL // len(inputs.features))
        step = max(1, most // per_row)
        for start in range(0, len(inputs), step):
            block = slice(start, start + step)
            yield block, self._draw(inputs[block], most)

    def _draw(self, inputs: Inputs, most: int) -> Explained:
        features, outputs = self.feature_of_column.max() + 1, self.background_output
        partner, rank = self._choose(inputs, features)
        output = self.score(inputs)
        inputs, others = _align_codes(inputs, self.background)

        # Step s of a path takes from the row the features ranked below s.
        ranks = np.stack([rank, features - 1 - rank], axis=2)  # (rows, draws, 2, features)
        row, draw, way, step = np.indices((*ranks.shape[:3], features - 1)).reshape(4, -1)
        by_column = ranks[..., self.feature_of_column]
        scored = [np.empty((0, output.shape[1]))]
        for start in range(0, len(row), most):
            i, d, w, s = (index[start : start + most] for index in (row, draw, way, step))
            mixed = np.where(by_column[i, d, w] <= s[:, None], inputs.matrix[i], others[partner[i, d]])
            scored.append(self.score(replace(inputs, matrix=mixed)))
        path = np.empty((*ranks.shape[:3], features + 1, output.shape[1]))
        path[..., 0, :], path[..., -1, :] = outputs[partner][:, :, None], output[:, None, None]
        path[..., 1:-1, :] = np.concatenate(scored).reshape(path[..., 1:-1, :].shape)
        shap = np.take_along_axis(np.diff(path, axis=3), ranks[..., None], axis=3).mean(axis=2)

        pair = np.einsum("ik,rk->ir", self.coupling.row(output[:, 0]), self.coupling.background)
        coupled = shap[..., :1] * np.take_along_axis(pair, partner, axis=1)[..., None, None]
        coupled_total = (pair * (output[:, :1] - outputs[:, 0])).mean(axis=1, keepdims=True)
        return Explained(
            np.repeat(output, self.draws, axis=0),
            _adding_up(shap, output - outputs.mean(axis=0)).reshape(-1, features, output.shape[1]),
            _adding_up(coupled, coupled_total).reshape(-1, features),
        )

    def _choose(self, inputs: Inputs, features: int) -> tuple[np.ndarray, np.ndarray]:
        """Background rows (rows, draws) and ranks (rows, draws, features), seeded by each row.

        A row's answer then does not depend on its batch, and errors of different rows cancel.
        """
        seeds = pd.util.hash_pandas_object(pd.DataFrame(inputs.known()), index=False)
        noise = np.array([np.random.default_rng(s).random((self.draws, features + 1)) for s in seeds])
        # One background row from each stratum of the output.
        quantile = (np.arange(self.draws) + noise[..., 0]) / self.draws
        by_output = np.argsort(self.background_output[:, 0], kind="stable")
        return by_output[(quantile * len(by_output)).astype(int)], noise[..., 1:].argsort(axis=2)


def _align_codes(inputs: Inputs, background: Inputs) -> tuple[Inputs, np.ndarray]:
    """`inputs`, and the background's matrix with its unseen categories numbered after theirs."""
    unseen = dict(inputs.unseen)
    matrix = background.matrix.copy()
    for index, names in background.unseen.items():
        column = matrix[:, index]
        column[column >= len(inputs.features[index].levels or ())] += len(unseen.get(index, []))
        unseen[index] = unseen.get(index, []) + names
    return replace(inputs, unseen=unseen), matrix


def _adding_up(draws: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Make (rows, draws, features, outputs) add up to the known `total`, as a control variate.

    Each feature takes the part of the gap that it varies with, so an unused one stays at zero.
    """
    sums = draws.sum(axis=2, keepdims=True)
    centred = sums - sums.mean(axis=1, keepdims=True)
    part = (draws * centred).sum(axis=1, keepdims=True)
    # Where all draws agree on the sum, size decides; where all are zero, the block's sizes do.
    size = np.abs(draws).mean(axis=1, keepdims=True)
    size = size + 1e-9 * np.nanmean(size, axis=0, keepdims=True) * (size.sum(2, keepdims=True) == 0)
    agree = centred.std(axis=1, keepdims=True) <= 1e-6 * size.sum(axis=2, keepdims=True)
    part = np.where(agree, size + 1e-300, part)
    return draws + part / part.sum(axis=2, keepdims=True) * (total[:, None, None] - sums)
