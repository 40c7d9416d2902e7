"""Shapley values of any model, from random permutations scored in large batches.

Reference: Mitchell et al. 2022, "Sampling permutations for Shapley value estimation", JMLR 23.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from monitor.core.attribution.explained import Explained
from monitor.core.data.inputs import Inputs
from monitor.core.losses import Coupling

CELLS_PER_CALL = 4_000_000
ROWS_PER_CALL = 100_000
PILOT_ROWS, PILOT_DRAWS = 50, 8
# A mean of draws that lies this many standard errors from zero is taken at its word, as after a fault.
EVIDENT = 2


def rows_per_call(inputs: Inputs) -> int:
    return max(1, min(ROWS_PER_CALL, CELLS_PER_CALL // sum(feature.width for feature in inputs.features)))


@dataclass(frozen=True)
class Sampler:
    """Of a model's *residual*: its output less its control's.

    A *draw* is one background row, with one order of the features. A residual is rough, so its draws are far
    larger than its Shapley values. Their mean is therefore shrunk towards zero, by empirical Bayes.
    """

    score: Callable[[Inputs], np.ndarray]
    control: Callable[[Inputs], np.ndarray]
    background: Inputs
    background_residual: np.ndarray
    pilot: Inputs  # rows that the control was not fitted to
    feature_of_column: np.ndarray
    coupling: Coupling
    draws: int

    def explain(self, inputs: Inputs) -> tuple[Explained, np.ndarray]:
        """The model's output with its residual's values, and the standard errors of `shap`."""
        shape = len(inputs), self.feature_of_column.max() + 1, self.background_residual.shape[1]
        output, coupled = np.empty((shape[0], shape[2])), np.empty(shape[:2], np.float32)
        shap, error = np.empty((2, *shape), np.float32)
        step = max(1, rows_per_call(inputs) // max(self.draws * shape[1], len(self.background) // 10))
        for block in (slice(start, start + step) for start in range(0, len(inputs), step)):
            output[block], shap[block], coupled[block], error[block] = self._estimate(inputs[block])
        return Explained(output, shap, coupled), error

    def _estimate(self, inputs: Inputs) -> tuple[np.ndarray, ...]:
        output, residual, partner, draws = self._draw(inputs, self.draws)
        usual_size, usual_noise = self._variances
        mean, noise = draws.mean(axis=1), np.maximum(usual_noise, draws.var(axis=1, ddof=1)) / self.draws
        size = usual_size + np.maximum(mean**2 - EVIDENT**2 * noise, 0)
        trust = np.divide(size, size + noise, out=np.ones_like(size), where=noise > 0)
        # The total is known. The gap goes to the features that are in doubt, so none to an unused one.
        doubt = trust * noise
        part = doubt + 1e-9 * size + 1e-300
        part /= part.sum(axis=1, keepdims=True)
        shap = trust * mean
        shap += part * (residual - self.background_residual.mean(axis=0) - shap.sum(axis=1))[:, None]

        pair = self.coupling.pairs(output[:, 0])
        usual_pair = pair.mean(axis=1, keepdims=True)
        beyond = (np.take_along_axis(pair - usual_pair, partner, axis=1)[..., None] * draws[..., 0]).mean(
            axis=1
        )
        coupled = usual_pair * shap[..., 0] + trust[..., 0] * beyond
        total = (pair * (residual[:, :1] - self.background_residual[:, 0])).mean(axis=1)
        coupled += part[..., 0] * (total - coupled.sum(axis=1))[:, None]
        return output, shap, coupled, np.sqrt(doubt)

    @cached_property
    def _variances(self) -> tuple[np.ndarray, np.ndarray]:
        """(features, outputs): of the residual's Shapley values between rows, and of one draw about them."""
        draws = self._draw(self.pilot[:PILOT_ROWS], PILOT_DRAWS)[-1]
        noise = np.nanmean(draws.var(axis=1, ddof=1), axis=0)
        squares = np.nanmean(draws.mean(axis=1) ** 2, axis=0)
        # A difference of two estimates, which must not vanish by chance.
        return np.maximum(squares - noise / PILOT_DRAWS, squares / PILOT_DRAWS), noise

    def _draw(self, inputs: Inputs, count: int) -> tuple[np.ndarray, ...]:
        """Outputs, residuals, background rows (rows, draws), and values (rows, draws, features, outputs)."""
        features = self.feature_of_column.max() + 1
        partner, rank = self._choose(inputs, features, count)
        output = self.score(inputs)
        residual = output - self.control(inputs)

        # Step s of a path takes from the row the features ranked up to s.
        row, draw, step = np.indices((*rank.shape[:2], features - 1)).reshape(3, -1)
        by_column, most = rank[..., self.feature_of_column], rows_per_call(inputs)
        scored = [np.empty((0, output.shape[1]))]
        for start in range(0, len(row), most):
            i, d, s = (index[start : start + most] for index in (row, draw, step))
            mixed = inputs[i].mixed(self.background[partner[i, d]], by_column[i, d] <= s[:, None])
            scored.append(self.score(mixed) - self.control(mixed))
        path = np.empty((*rank.shape[:2], features + 1, output.shape[1]))
        path[..., 0, :], path[..., -1, :] = self.background_residual[partner], residual[:, None]
        path[..., 1:-1, :] = np.concatenate(scored).reshape(path[..., 1:-1, :].shape)
        return output, residual, partner, np.take_along_axis(np.diff(path, axis=2), rank[..., None], axis=2)

    def _choose(self, inputs: Inputs, features: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Background rows (rows, draws) and ranks (rows, draws, features), seeded by each row.

        A row's answer then does not depend on its batch, and errors of different rows cancel.
        """
        cells = replace(inputs, matrix=inputs.identities()).known()
        seeds = pd.util.hash_pandas_object(pd.DataFrame(cells), index=False)
        noise = np.array([np.random.default_rng(s).random((count, features + 1)) for s in seeds])
        # One background row from each stratum of the residual.
        quantile = (np.arange(count) + noise[..., 0]) / count
        by_residual = np.argsort(self.background_residual[:, 0], kind="stable")
        return by_residual[(quantile * len(by_residual)).astype(int)], noise[..., 1:].argsort(axis=2)
