"""One model and one background: picks the exact route where there is one, else sampling."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from monitor.core.attribution.black_box import require_probabilities
from monitor.core.attribution.exact import ExactPart, output_of
from monitor.core.attribution.explained import Baseline, Explained
from monitor.core.attribution.sampling import Sampler
from monitor.core.data.inputs import Feature, Inputs
from monitor.core.errors import InputError, nearest
from monitor.core.losses import Loss, predict
from monitor.core.model import Linear, Model, Part
from monitor.core.trees.shapley import DEFAULT_MEMORY, TooDeep

# For a model with no control. One that leaves a tenth of the variance needs a tenth of these, and so on.
PLAIN_DRAWS, FEWEST_DRAWS = 32, 2


class Control(NamedTuple):
    """An exact imitation of a sampled model. Only what it misses is left to sample."""

    parts: Sequence[Part]
    fidelity: float  # R2 on held-out rows
    held_out: Inputs


def group_features(
    features: Sequence[Feature], groups: Mapping[str, Sequence[str]]
) -> tuple[list[str], np.ndarray]:
    """The names that get a contribution, and the position among them of each input column."""
    columns = [feature.name for feature in features]
    owner: dict[str, str] = {}
    for group, patterns in groups.items():
        members = [member for pattern in patterns for member in matching(pattern, columns, "feature_groups")]
        if group in columns and group not in members:
            raise InputError(f'feature_groups: "{group}" is a feature outside the group. Rename it.')
        for member in members:
            if owner.setdefault(member, group) != group:
                raise InputError(f'feature_groups: "{member}" is in two groups. Keep it in one.')
    position: dict[str, int] = {}
    index = [position.setdefault(owner.get(name, name), len(position)) for name in columns]
    return list(position), np.array(index)


def matching(pattern: str, columns: Sequence[str], setting: str) -> list[str]:
    """The column of that name, or else those that the glob matches."""
    found = [pattern] if pattern in columns else [name for name in columns if fnmatchcase(name, pattern)]
    if not found:
        raise InputError(f'{setting}: no feature "{pattern}". {nearest(pattern, columns)}')
    return found


class Attributor:
    """`route` is "trees", "linear" or "sampling"; `why_sampled` gives the reason for the last."""

    def __init__(
        self,
        model: Model,
        background: Inputs,
        loss: Loss,
        imitate: Callable[[Model, Inputs], Control],
        groups: Mapping[str, Sequence[str]] | None = None,
        memory: int = DEFAULT_MEMORY,
        draws: int | None = None,
    ) -> None:
        self._arguments = (model, background, loss, imitate, groups, memory, draws)
        self.model, self.background, self.features = model, background, background.features
        self._imitate, self._memory, self._draws = imitate, memory, draws
        self.names, self.feature_of_column = group_features(self.features, groups or {})
        output = model.output(background)
        if not len(output) or not np.isfinite(output).all():
            raise InputError("The background needs at least one row, and a finite score for each.")
        self.route, self.why_sampled = "sampling", model.why_no_form
        if not (parts := model.exact_parts):
            require_probabilities(model, output)
        elif (ours := _reproduced(model, background, output)) is not None:
            linear = all(isinstance(part.model.form, Linear) for part in parts)
            self.route, output = "linear" if linear else "trees", ours
        else:
            self.why_sampled = "our reading of it does not give its own predictions"
        self.baseline, self._coupling = Baseline(loss, output), loss.coupling(output)
        try:
            self._exact = [] if self.route == "sampling" else self._explainers(parts)
        except TooDeep as error:
            self.route, self.why_sampled, self._exact = "sampling", str(error), []

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Tables are quicker to build again than to send to another process.
        return Attributor, self._arguments

    def build_tables(self) -> None:
        for part in self._sampling[1] if self.route == "sampling" else self._exact:
            part.build_tables()

    def output(self, inputs: Inputs) -> np.ndarray:
        if not len(inputs):
            return np.zeros((0, self.baseline.outputs))
        if self.route == "sampling":
            return self.model.output(inputs)
        return output_of(self.model.exact_parts, inputs)

    def explain(self, inputs: Inputs, threads: int = 1) -> Explained:
        if self.route == "sampling":
            return self.sample(inputs, threads=threads)[0]
        if self.model.form is not None:
            return self._exact[0].explain(inputs, threads, None)
        return self._sum(self._exact, inputs, threads, self.output(inputs))

    def sample(
        self, inputs: Inputs, label: np.ndarray | None = None, threads: int = 1
    ) -> tuple[Explained, np.ndarray]:
        """The sampling route, and standard errors: of the contributions, or with no labels of SHAP values."""
        sampler, control = self._sampling
        drawn, error = sampler.explain(inputs)
        known = self._sum(control, inputs, threads, drawn.output)
        if label is not None:
            slope = self.baseline.loss.slope(self.baseline.background, drawn.output, label)
            coupled = self._coupling.row(drawn.output[:, 0]) @ self._coupling.background.mean(axis=0)
            error = error * (slope + coupled[:, None])[:, None]
        explained = Explained(drawn.output, drawn.shap + known.shap, drawn.coupled + known.coupled)
        return explained, np.linalg.norm(error, axis=2)

    @cached_property
    def _sampling(self) -> tuple[Sampler, list[ExactPart]]:
        """Not made until it is needed, since many attributors only score."""
        parts, fidelity, held_out = self._imitate(self.model, self.background)
        control = partial(output_of, parts)
        residual = self.baseline.background - control(self.background)
        draws = self._draws or max(FEWEST_DRAWS, int(np.ceil(PLAIN_DRAWS * (1 - fidelity))))
        sampler = Sampler(
            self.model.output,
            control,
            self.background,
            residual,
            held_out,
            self.feature_of_column,
            self._coupling,
            draws,
        )
        return sampler, self._explainers(parts)

    def _explainers(self, parts: Sequence[Part]) -> list[ExactPart]:
        shared = self.background, self.baseline.background, self.feature_of_column, self._coupling
        return [ExactPart(part, *shared, self._memory // len(parts)) for part in parts]

    def _sum(self, parts: Sequence[ExactPart], inputs: Inputs, threads: int, output: np.ndarray) -> Explained:
        shap = np.zeros((len(inputs), len(self.names), self.baseline.outputs), np.float32)
        coupled = np.zeros(shap.shape[:2], np.float32)
        for part in parts if len(inputs) else ():
            explained = part.explain(inputs, threads, output)
            shap += explained.shap
            coupled += explained.coupled
        return Explained(output, shap, coupled)


def _reproduced(model: Model, background: Inputs, theirs: np.ndarray) -> np.ndarray | None:
    """The output of the model's forms, if it is the library's."""
    try:
        ours = output_of(model.exact_parts, background)
    except (TypeError, ValueError):  # Such as text, where we took a step to give numbers.
        return None
    # A library may give only predictions, which float32 rounds too coarsely for their log odds.
    pairs = (ours, theirs), (predict(model.link, ours), predict(model.link, theirs))
    # The libraries add up in float32, so they stray by this much themselves.
    return ours if any(np.allclose(a, b, rtol=1e-5, atol=1e-4 * b.std() + 1e-6) for a, b in pairs) else None
