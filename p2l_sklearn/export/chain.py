"""A model as a flat chain: steps, one base that skl2onnx converts, and what we add."""

from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline

from p2l_sklearn._fit.record import P2LEstimator, fit_of
from p2l_sklearn._model.composite import is_passthrough
from p2l_sklearn._model.tasks import CLASSIFICATION, REGRESSION
from p2l_sklearn.export.blocks import MARGIN_STEPS
from p2l_sklearn.export.errors import refusal
from p2l_sklearn.export.forms import check_cut_off
from p2l_sklearn.wrappers import (
    Adapter,
    ConstantClassifier,
    ConstantRegressor,
    CutOffClassifier,
)


class Threshold(NamedTuple):
    """Predicts one of two classes where its score is at least ``value``."""

    column: int
    method: str
    value: float


@dataclass(frozen=True)
class Chain:
    """What X passes through, in order."""

    steps: list[Any]
    base: Any
    threshold: Threshold | None = None
    labels: NDArray[Any] | None = None  # If the base predicts codes for them.

    @property
    def estimator(self) -> Any:
        """The steps and the base, as one estimator."""
        return make_pipeline(*self.steps, self.base) if self.steps else self.base


@singledispatch
def chain_of(model: Any) -> Chain:
    """Open all that only wraps the base. Of several thresholds, the outermost holds."""
    if hasattr(model, "best_estimator_"):
        return chain_of(model.best_estimator_)
    return Chain([], model)


@chain_of.register
def _frozen(model: FrozenEstimator) -> Chain:
    return chain_of(model.estimator)


@chain_of.register
def _estimator(model: P2LEstimator) -> Chain:
    predictor = fit_of(model).predictor
    if predictor.kernel_rows is not None:
        raise refusal("skl2onnx takes no precomputed kernel", "Use to_sklearn")
    if predictor.task not in (CLASSIFICATION, REGRESSION):
        raise refusal(
            "to_onnx has no nodes for an outlier detector or for several labels",
            "Use to_sklearn",
        )
    return chain_of(predictor.model)


@chain_of.register
def _pipeline(model: Pipeline) -> Chain:
    if _is_margin(model):
        return chain_of(model.steps[0][1])
    steps = [
        step.estimator if isinstance(step, FrozenEstimator) else step
        for _, step in model.steps[:-1]
        # imbalanced-learn's samplers act in training only.
        if not (is_passthrough(step) or hasattr(step, "fit_resample"))
    ]
    rest = chain_of(model.steps[-1][1])
    return replace(rest, steps=steps + rest.steps)


@chain_of.register
def _adapted(model: Adapter) -> Chain:
    if model.prepare is not None:
        raise refusal(
            f"skl2onnx has no converter for {type(model.estimator).__name__}",
            "Use to_sklearn, or convert the net's module_ with torch.onnx.export",
        )
    return replace(chain_of(model.estimator), labels=model.classes_)


@chain_of.register
def _constant(model: ConstantClassifier | ConstantRegressor) -> Chain:
    raise refusal(
        "its base was never fitted, so it predicts a constant",
        "Fit with more pretraining rows",
    )


@chain_of.register
def _vote(model: VotingClassifier) -> Chain:
    first, *others = model.estimators_
    if others or not isinstance(first, FrozenEstimator):
        return Chain([], model)
    return replace(chain_of(first), labels=model.classes_)  # From to_sklearn.


@chain_of.register
def _cut_off(model: CutOffClassifier) -> Chain:
    rest = chain_of(model.estimator)
    check_cut_off(model)
    rule = model.describe()
    column = list(model.classes_).index(model.loss.label)
    value = float(np.float64(rule.threshold))
    return replace(rest, threshold=Threshold(column, str(rule.response_method), value))


@chain_of.register
def _fixed(model: FixedThresholdClassifier) -> Chain:
    inner = getattr(model, "estimator_", model.estimator)
    method, value = model.response_method, model.threshold
    if method == "auto":
        has_probabilities = hasattr(inner, "predict_proba")
        method = "predict_proba" if has_probabilities else "decision_function"
    if isinstance(value, str):
        value = 0.5 if method == "predict_proba" else 0.0
    if method == "decision_function" and _is_margin(inner):
        method, value = "predict_proba", (1 + value) / 2
    classes, label = list(inner.classes_), model.pos_label
    column = 1 if label is None else classes.index(label)
    threshold = Threshold(column, method, np.asarray(value, float).item())
    return replace(chain_of(inner), threshold=threshold)


def _is_margin(model: Any) -> bool:
    """Recognise what ``with_margin`` made, frozen or not."""
    steps = getattr(model, "steps", ())
    return [name for name, _ in steps] == MARGIN_STEPS
