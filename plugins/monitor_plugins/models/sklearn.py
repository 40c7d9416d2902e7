"""scikit-learn estimators and pipelines."""

import io
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from monitor.contracts import ModelContext, ModelFile, comes_from, require
from monitor.core.attribution.black_box import adopt_black_box
from monitor.core.data.inputs import Inputs
from monitor.core.errors import InputError, listed
from monitor.core.losses import Link
from monitor.core.model import Linear, Model
from monitor.core.trees.form import LEAF, Ensemble, Tree

# Model parts that skops does not trust by itself. None of them runs code when it is loaded.
TRUSTED_TYPES = (
    "builtins.object",
    "collections.OrderedDict",
    "functools.partial",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "numpy.dtype",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
    "sklearn.utils.validation.check_array",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRegressor",
)
LINKS: dict[str, Link] = {
    "IdentityLink": "identity",
    "LogLink": "log",
    "LogitLink": "logit",
    "HalfLogitLink": "logit",
    "MultinomialLogit": "softmax",
}


class ScikitLearn(ModelFile, frozen=True):
    """An estimator or pipeline saved with skops or, if `format` says so, pickled."""

    format: Literal["skops", "pickle", "joblib"] = Field(
        "skops", description="A pickle runs code when loaded: name it only for a file you trust."
    )
    trusted_types: list[str] = Field([], description="Further types that skops may load.")

    def parse(self, data: bytes) -> object:
        if self.format != "skops":
            import joblib  # It reads plain pickles too.

            return joblib.load(io.BytesIO(data))
        if not data.startswith(b"PK"):
            raise InputError(
                f"{self.path} is not a skops file. If it is a pickle or joblib file that you "
                "trust, set `format: pickle`; loading one runs the code in it."
            )
        skops = require("skops.io", "sklearn")
        types = skops.get_untrusted_types(data=data)
        require_trusted(types, self.trusted_types, self.path)
        return skops.loads(data, trusted=types)

    @classmethod
    def adopt(cls, fitted: Any, context: ModelContext) -> Model | None:
        # Boosters inherit from scikit-learn's base classes, but have plugins of their own.
        if any(comes_from(fitted, library) for library in ("xgboost", "lightgbm", "catboost")):
            return None
        if not comes_from(fitted, "sklearn"):
            return None
        from sklearn.exceptions import NotFittedError
        from sklearn.pipeline import Pipeline
        from sklearn.utils.validation import check_is_fitted

        from monitor_plugins.models.sklearn_pipeline import read_pipeline

        try:
            check_is_fitted(fitted)
        except NotFittedError as error:
            raise InputError(f"This {type(fitted).__name__} is not fitted. Fit it first.") from error
        if hasattr(fitted, "best_estimator_"):
            return context.adopt(fitted.best_estimator_)
        box = adopt_black_box(fitted, context.task)
        if isinstance(fitted, Pipeline):
            return read_pipeline(fitted, box, context)
        return _read_estimator(fitted, replace(box, levels=dict.fromkeys(range(box.width or 0))))


def require_trusted(types: list[str], also_trusted: list[str], where: str) -> None:
    unknown = sorted(set(types) - set(TRUSTED_TYPES) - set(also_trusted))
    if unknown:
        raise InputError(
            f"{where} holds types that could run code: {listed(unknown)}. "
            "If you trust them, list them under `trusted_types`."
        )


def _read_estimator(fitted: Any, box: Model) -> Model:
    from sklearn import ensemble, linear_model, tree

    if getattr(fitted, "n_outputs_", 1) > 1:
        raise InputError("This model has several targets. Monitor one model per target.")
    forests = (
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
        ensemble.ExtraTreesClassifier,
        ensemble.ExtraTreesRegressor,
    )
    box = replace(box, importance=getattr(fitted, "feature_importances_", None))
    if isinstance(fitted, (tree.BaseDecisionTree, *forests)):
        return _forest(fitted, box)
    if isinstance(fitted, ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor):
        return _boosting(fitted, box)
    if hasattr(fitted, "_predictors"):
        return _histogram_boosting(fitted, box)
    logistic = isinstance(fitted, linear_model.LogisticRegression) or (
        getattr(fitted, "loss", None) == "log_loss" and box.link == "logit"
    )
    if hasattr(fitted, "coef_") and hasattr(fitted, "intercept_") and (logistic or not box.classes):
        weights = np.atleast_2d(fitted.coef_).T.astype(float)
        form = Linear(weights, np.atleast_1d(fitted.intercept_).astype(float))
        glm = getattr(fitted, "_base_loss", None)
        link = LINKS[type(glm.link).__name__] if glm else box.link
        return _with_margin(fitted, replace(box, link=link, form=form))
    return replace(box, why_no_form=f"{box.description} is neither trees nor linear")


def _with_margin(fitted: Any, model: Model, scale: float = 1.0) -> Model:
    """The model with the library's raw score as its output, which loses nothing near 0 and 1."""

    def margin(inputs: Inputs) -> np.ndarray:
        rows = inputs.frame() if model.names else inputs.matrix
        raw = fitted.decision_function(rows) if model.classes else fitted.predict(rows)
        return scale * (np.log(raw) if model.link == "log" else raw).reshape(len(inputs), -1)

    return replace(model, output=margin)


def _tree(estimator: Any, value: np.ndarray) -> Tree:
    nodes = estimator.tree_
    sides = nodes.children_left, nodes.children_right
    return Tree(*sides, nodes.feature, nodes.threshold, nodes.missing_go_to_left, value)


def _forest(fitted: Any, box: Model) -> Model:
    members = getattr(fitted, "estimators_", [fitted])
    count = len(box.classes or ())
    outputs = [0] if not count else [1] if count == 2 else list(range(count))
    form = [
        Ensemble([_tree(m, m.tree_.value[:, 0, k] / len(members)) for m in members], 0, np.float32)
        for k in outputs
    ]
    if not count:
        return replace(box, form=form)

    def probability(inputs: Inputs) -> np.ndarray:
        return fitted.predict_proba(inputs.frame() if box.names else inputs.matrix)[:, outputs]

    return replace(box, link="probability", output=probability, form=form)


def _boosting(fitted: Any, box: Model) -> Model:
    scale = 2.0 if fitted.loss == "exponential" else 1.0
    model = _with_margin(fitted, box, scale)
    if fitted.init not in (None, "zero"):
        return replace(model, why_no_form="it starts from another estimator")
    start = fitted._raw_predict_init(np.zeros((1, fitted.n_features_in_), np.float32))[0]
    rate = scale * fitted.learning_rate
    form = [
        Ensemble([_tree(m, rate * m.tree_.value[:, 0, 0]) for m in members], scale * at, np.float32)
        for members, at in zip(fitted.estimators_.T, start, strict=True)
    ]
    return replace(model, form=form)


def _histogram_boosting(fitted: Any, box: Model) -> Model:
    # With categories it encodes them itself, and moves their columns to the front.
    categorical = np.zeros(fitted.n_features_in_, bool) | (
        False if fitted.is_categorical_ is None else fitted.is_categorical_
    )
    column = np.argsort(~categorical, kind="stable")
    levels = dict(box.levels)
    if categorical.any():
        stored = fitted._preprocessor.named_transformers_["encoder"].categories_
        for index, categories in zip(column, stored, strict=False):
            levels[index] = tuple(v for v in categories.tolist() if v is not None and v == v)

    def read(predictor: Any) -> Tree:
        nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets.astype("<u4")
        bits = np.unpackbits(bitsets.view(np.uint8), axis=1, bitorder="little")
        return Tree(
            left=np.where(nodes["is_leaf"], LEAF, nodes["left"].astype(int)),
            right=nodes["right"],
            column=column[nodes["feature_idx"]],
            threshold=nodes["num_threshold"],
            missing_left=nodes["missing_go_to_left"],
            value=nodes["value"],
            left_codes={
                int(node): np.flatnonzero(bits[nodes["bitset_idx"][node]])
                for node in np.flatnonzero(nodes["is_categorical"])
            },
        )

    form = [
        Ensemble([read(step[output]) for step in fitted._predictors], start, np.float64)
        for output, start in enumerate(np.ravel(fitted._baseline_prediction))
    ]
    link = LINKS[type(fitted._loss.link).__name__]
    model = _with_margin(fitted, replace(box, link=link, levels=levels, form=form))
    if model.names or not categorical.any():
        return model
    return replace(model, output=lambda inputs: fitted._raw_predict(inputs.frame().to_numpy()))
