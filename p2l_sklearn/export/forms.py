"""Each of our wrappers, rebuilt from scikit-learn's classes: one function for each."""

from functools import partial, singledispatch
from operator import methodcaller
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.covariance import EllipticEnvelope
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import Pipeline

from p2l_sklearn._fit.record import P2LEstimator, fit_of
from p2l_sklearn._model.composite import final_estimator, is_net
from p2l_sklearn._model.losses import QuantileError
from p2l_sklearn._rows import library
from p2l_sklearn.export import blocks
from p2l_sklearn.export.errors import refusal
from p2l_sklearn.export.nets import has_spare_outputs, with_input
from p2l_sklearn.wrappers import (
    AdaptedClassifier,
    AdaptedLabels,
    AdaptedRegressor,
    ConstantClassifier,
    ConstantDetector,
    ConstantRegressor,
    CutOffClassifier,
    CutOffDetector,
    QuantilePair,
    WithConstantLabels,
)

_ONE_ROW = np.zeros((1, 1))
# OneClassSVM has an offset_ too, which its predict does not read.
_PREDICT_BY_OFFSET = (EllipticEnvelope, IsolationForest, LocalOutlierFactor)


@singledispatch
def plain(model: Any, for_scores: bool = False) -> Any:
    """Return a model with the same ``predict``, or else with the same scores.

    The result is built from the model's own parts, so pass a copy.
    """
    return model


@plain.register
def _estimator(model: P2LEstimator, for_scores: bool = False) -> Any:
    predictor = fit_of(model).predictor
    if isinstance(predictor.model, QuantilePair):
        return blocks.midpoint(*map(plain, predictor.model.estimators_))
    base = plain(predictor.model, for_scores)
    is_constant = isinstance(predictor.model, ConstantRegressor)
    if isinstance(predictor.loss, QuantileError) and not is_constant:
        return blocks.with_output(base, methodcaller("mean", axis=1, dtype="float64"))
    return base


@plain.register
def _pipeline(model: Pipeline, for_scores: bool = False) -> Any:
    name, last = model.steps[-1]
    model.steps[-1] = name, plain(last, for_scores)
    return model


@plain.register
def _constant_class(model: ConstantClassifier, for_scores: bool = False) -> Any:
    return DummyClassifier().fit(_ONE_ROW, model.predict(_ONE_ROW))


@plain.register
def _constant_number(model: ConstantRegressor, for_scores: bool = False) -> Any:
    return DummyRegressor().fit(_ONE_ROW, model.predict(_ONE_ROW))


@plain.register
def _reshaped(model: AdaptedRegressor, for_scores: bool = False) -> Any:
    net = with_input(model.estimator, model.prepare)
    return blocks.with_output(net, methodcaller("reshape", -1, *model.row_shape))


@plain.register
def _coded(model: AdaptedClassifier, for_scores: bool = False) -> Any:
    base, count = model.estimator, len(model.classes)
    if not np.array_equal(model.codes, np.arange(count)) or (
        is_net(base) and has_spare_outputs(base, count)
    ):
        raise refusal(
            f"the net's outputs are not one for each of its {count} classes, in order",
            "Give its last layer exactly that many outputs",
        )
    voting = "soft" if for_scores or _predicts_likeliest(base) else "hard"
    base = base if model.prepare is None else with_input(base, model.prepare)
    return blocks.with_labels(base, model.classes, voting)


@plain.register
def _cut_off(model: CutOffClassifier, for_scores: bool = False) -> Any:
    base, loss = model.estimator, model.loss
    if for_scores:
        return plain(base, for_scores)
    if isinstance(base, ConstantClassifier) and loss.reads_outputs_alone:
        return _constant_class(model)
    check_cut_off(model)
    method = next(name for name in loss.methods if hasattr(base, name))
    scorer, cut_off = plain(base, True), model.describe()
    if not hasattr(scorer, method):
        raise refusal(
            f"the base was fitted on codes for the labels, and its {method} can't be "
            "kept when they are decoded",
            "Fit on the labels 0 and 1",
        )
    if loss.name == "margin" and method == "predict_proba":
        scorer, method = blocks.with_margin(scorer), "decision_function"
    # A margin is minus the label's score, and negating is exact.
    threshold = -model.cut_off if loss.name == "margin" else cut_off.threshold
    return blocks.with_threshold(scorer, cut_off.label, method, np.float64(threshold))


@plain.register
def _constant_labels(model: WithConstantLabels, for_scores: bool = False) -> Any:
    overrule = partial(np.where, model.is_constant, model.values)
    return blocks.with_output(plain(model.estimator), overrule)


@plain.register
def _label_net(model: AdaptedLabels, for_scores: bool = False) -> Any:
    net, criterion = model.estimator, type(model.estimator.criterion_).__name__
    is_binary = criterion in ("BCELoss", "BCEWithLogitsLoss")
    if not (is_classifier(net) and is_binary and net.predict_nonlinearity == "auto"):
        raise refusal(
            "the net's own predict does not give a 0 or 1 for each label",
            "Use a NeuralNetClassifier with criterion=torch.nn.BCEWithLogitsLoss",
        )
    return with_input(net, model.prepare)


@plain.register
def _detector(model: CutOffDetector, for_scores: bool = False) -> Any:
    if isinstance(model.estimator, ConstantDetector):
        return _constant_class(model)
    base = plain(model.estimator, True)
    if for_scores:
        return base
    if type(last := final_estimator(base)) not in _PREDICT_BY_OFFSET:
        return blocks.with_offset(base, model.offset_)
    last.offset_ = blocks.in_double_precision(model.offset_)
    return base


def check_cut_off(model: CutOffClassifier) -> None:
    """Raise unless the cut-off is a threshold on the scores of two classes."""
    base, loss = model.estimator, model.loss
    if loss.function:
        raise refusal(
            f"its cut-off is on your own {loss.name}, not on a score",
            "Fit with loss='margin' or loss='cross_entropy'",
        )
    if not any(hasattr(base, name) for name in loss.methods):
        raise refusal(
            f"{type(base).__name__} gives no scores for a cut-off to apply to",
            "Use a base with predict_proba or decision_function",
        )
    if (count := len(base.classes_)) != 2:
        raise refusal(
            f"its cut-off is among {count} classes, and a threshold decides between 2",
            f"Fit on y == {model.describe().label!r}",
        )


def _predicts_likeliest(model: Any) -> bool:
    """Tell whether ``predict`` is known to be the argmax of ``predict_proba``."""
    last = final_estimator(getattr(final_estimator(model), "best_estimator_", model))
    if library(last) == "xgboost":
        return last.objective in ("binary:logistic", "multi:softprob")
    return library(last) == "skorch" and getattr(last, "threshold", 0.5) == 0.5
