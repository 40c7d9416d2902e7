"""Pipelines: exact whenever each column that reaches the estimator comes from one input column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import preprocessing as prep
from sklearn.base import OneToOneFeatureMixin
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from monitor.contracts import ModelContext
from monitor.core.data.inputs import Feature, Inputs, dense, encode
from monitor.core.data.values import table_of
from monitor.core.model import Levels, Model

MIXED = -1


def read_pipeline(pipeline: Any, box: Model, context: ModelContext) -> Model:
    """`box` is the whole pipeline as a black box, which is used if it cannot be read exactly."""
    if len(pipeline) == 1 or box.width is None:
        return context.adopt(pipeline[-1]) if len(pipeline) == 1 else box
    steps, inner = pipeline[:-1], context.adopt(pipeline[-1])
    tracer = Tracer()
    sources = np.array(tracer.trace(steps, list(range(box.width))))
    box = replace(box, levels=tracer.levels, description=f"Pipeline ending in {inner.description}")
    if tracer.mixer or inner.repair_levels:
        return replace(box, why_no_form=f"its {tracer.mixer or 'encoder'} step mixes columns")
    if inner.form is None:
        return replace(box, why_no_form=inner.why_no_form)
    names = inner.names or [str(index) for index in range(len(sources))]
    features = [Feature(name, inner.levels.get(index)) for index, name in enumerate(names)]

    def prepared(inputs: Inputs) -> Inputs:
        frame = inputs.frame()
        rows = steps.transform(frame if box.names else frame.to_numpy())
        if sparse.issparse(rows):
            rows = dense(rows, inner.sparse_is_missing)
        elif any(feature.levels is not None for feature in features):
            return encode(features, table_of(pd.DataFrame(rows).set_axis(names, axis=1)))
        return Inputs(features, np.asarray(rows, float), {}, np.zeros(len(features)))

    columns = sources if inner.source_column is None else sources[inner.source_column]
    weight = inner.importance
    return replace(
        box,
        link=inner.link,
        output=lambda inputs: inner.output(prepared(inputs)),
        form=inner.form,
        transform=lambda inputs: inner.transform(prepared(inputs)),
        source_column=columns,
        importance=None if weight is None else np.bincount(sources, weight, box.width or 0),
    )


class Tracer:
    """Follows input columns through fitted transformers, and notes what encoders know of them."""

    def __init__(self) -> None:
        self.levels: Levels = {}
        self.mixer: str | None = None
        self._changed: set[int] = set()

    def trace(self, step: Any, sources: list[int]) -> list[int]:
        """The source of each output column, given the source of each input column."""
        if step is None or step == "passthrough":
            return sources
        if isinstance(step, Pipeline):
            for _, part in step.steps:
                sources = sources if self.mixer else self.trace(part, sources)
            return sources
        if isinstance(step, ColumnTransformer):
            return self._trace_branches(step, sources)
        return self._trace_one(step, sources)

    def _trace_branches(self, step: ColumnTransformer, sources: list[int]) -> list[int]:
        traced = []
        for name, part, _ in step.transformers_:
            inputs = [sources[index] for index in step._transformer_to_input_indices[name]]
            if part != "drop" and inputs:
                changed = set(self._changed)  # Branches do not see each other's changes.
                traced += self.trace(part, inputs)
                self._changed = changed
        if self._alters(step):
            self._changed.update(traced)
        return traced

    def _trace_one(self, step: Any, sources: list[int]) -> list[int]:
        if hasattr(step, "categories_"):
            for source, levels in zip(sources, step.categories_, strict=True):
                if source not in self._changed:
                    self.levels[source] = tuple(v for v in levels.tolist() if not pd.isna(v))
        copies = _copies(step, len(sources))
        if copies is None:
            self.mixer = self.mixer or type(step).__name__
        if self._alters(step):
            self._changed.update(sources)
        traced = [MIXED] if copies is None else np.repeat(sources, copies).tolist()
        if isinstance(step, SimpleImputer) and step.add_indicator:
            traced += [sources[index] for index in step.indicator_.features_]
        return traced

    @staticmethod
    def _alters(step: Any) -> bool:
        """Whether a later encoder would see other values than the user's own."""
        if isinstance(step, ColumnTransformer):
            return any(Tracer._alters(part) for _, part, _ in step.transformers_ if part != "drop")
        passes = isinstance(step, prep.FunctionTransformer) and step.func is None
        return not (passes or isinstance(step, SimpleImputer | SelectorMixin))


def _copies(step: Any, width: int) -> Sequence[int] | np.ndarray | int | None:
    """How many output columns each input column makes, or None if the step may mix them."""
    if isinstance(step, prep.OneHotEncoder):
        return list(step._n_features_outs)
    if isinstance(step, prep.KBinsDiscretizer):
        return 1 if step.encode == "ordinal" else list(step.n_bins_)
    if isinstance(step, prep.SplineTransformer | prep.TargetEncoder):
        return len(step.get_feature_names_out()) // width
    if isinstance(step, SimpleImputer):
        return (step.keep_empty_features | ~pd.isna(step.statistics_)).astype(int)
    if isinstance(step, SelectorMixin):
        return step.get_support().astype(int)
    if isinstance(step, prep.FunctionTransformer):
        return 1 if step.func is None or isinstance(step.func, np.ufunc) else None
    # One output per input is not enough: Normalizer and KNNImputer read the whole row.
    ours = type(step).__module__.startswith("sklearn.preprocessing")
    separate = ours and isinstance(step, OneToOneFeatureMixin)
    return 1 if separate and not isinstance(step, prep.Normalizer) else None
