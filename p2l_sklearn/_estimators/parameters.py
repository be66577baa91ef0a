"""Checking an estimator's parameters before any training."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from p2l_sklearn._checks import check_settings, is_among
from p2l_sklearn._learners.parts import is_net, parts
from p2l_sklearn._scores.choice import CLASS_LOSSES, ERROR_LOSSES


def check_parameters(params: dict[str, Any], base: Any, classifies: bool) -> list[str]:
    """Raise an error that names the first wrong parameter. Return any caveats."""
    check_settings(params)
    if isinstance(base, FrozenEstimator):
        raise ValueError(
            "estimator=FrozenEstimator can't learn from picks. To certify a model that "
            "was fitted on other data, pass it as initial_estimator, with "
            "pretrain_size=0 and max_rounds=0."
        )
    _check_model("estimator", base, ("fit", "predict", "get_params"), classifies)
    _check_loss(params["loss"], params["decision_threshold"], base, classifies)
    if params["initial_estimator"] is not None:
        _check_initial(params["initial_estimator"], classifies)
    _check_combination(params)
    scale, caveats = params.get("scale_estimator"), []
    if scale is not None:
        _check_model("scale_estimator", scale, ("fit", "predict", "get_params"), False)
    for net in filter(is_net, parts([base, scale, params["refit_params"]])):
        from p2l_sklearn._learners.nets.outside import check_starting_weights

        caveats += check_starting_weights(net)
    return list(dict.fromkeys(caveats))


def _check_combination(params: dict[str, Any]) -> None:
    label, loss = params.get("target_class"), params["loss"]
    if label is not None and np.ndim(label):
        raise ValueError(f"target_class={label!r} is not valid. Name one label.")
    if label is not None and params["target_risk"] is None:
        raise ValueError(
            "target_class needs a target_risk: the share of that class that may be "
            "missed, such as 0.05."
        )
    if label is not None and params["decision_threshold"] is not None:
        raise ValueError(
            "target_class finds its own cut-off. Leave decision_threshold at None."
        )
    is_absolute = is_among(loss, "auto", "absolute_error")
    if params.get("scale_estimator") is not None and not is_absolute:
        raise ValueError(
            f"scale_estimator scales the absolute error, and can't go with "
            f"loss={loss!r}. Use one of the two."
        )
    if params["loss_name"] is not None and not callable(loss):
        raise ValueError("loss_name names a loss of your own. Pass one as loss.")


def _check_model(
    name: str, model: Any, needs: tuple[str, ...], classifies: bool
) -> None:
    if isinstance(model, type):
        raise ValueError(
            f"{name}={model.__name__} is a class. Pass an instance: {model.__name__}()."
        )
    # The class too: some estimators show a method only once they are fitted.
    has = set(dir(type(model))).union(filter(partial(hasattr, model), needs))
    if missing := [method for method in needs if method not in has]:
        raise ValueError(
            f"{name}={model!r} has no {' or '.join(missing)} method. "
            "Pass a scikit-learn classifier or regressor."
        )
    is_other_kind = is_regressor if classifies else is_classifier
    if hasattr(model, "__sklearn_tags__") and is_other_kind(model):
        kind = "regressor" if classifies else "classifier"
        raise ValueError(
            f"{name}={type(model).__name__} is a {kind}. "
            f"Wrap it in P2L{kind.capitalize()} instead."
        )


def _check_loss(loss: Any, threshold: Any, base: Any, classifies: bool) -> None:
    if callable(loss):
        return
    names = tuple(CLASS_LOSSES if classifies else ERROR_LOSSES)
    if not is_among(loss, *names):
        raise ValueError(
            f"loss={loss!r} is not valid. Use one of {names}, or a "
            "function (estimator, X, y) that returns a loss for each row."
        )
    if loss == "cross_entropy" and not hasattr(base, "predict_proba"):
        raise ValueError(
            f"loss='cross_entropy' needs predict_proba, which {type(base).__name__} "
            "lacks. Use loss='margin'."
        )
    is_signed = loss != "cross_entropy" if classifies else loss == "quantile"
    if threshold is not None and threshold < 0 and not is_signed:
        raise ValueError(
            f"decision_threshold={threshold!r} would fail every row, as this loss is "
            "never negative. Use the largest loss that you accept."
        )


def _check_initial(initial: Any, classifies: bool) -> None:
    _check_model("initial_estimator", initial, ("predict",), classifies)
    try:
        if is_net(initial) and not initial.initialized_:
            raise NotFittedError
        if hasattr(initial, "__sklearn_tags__") and not is_net(initial):
            check_is_fitted(initial)
    except NotFittedError:
        raise NotFittedError(
            f"initial_estimator={type(initial).__name__} is not fitted. Fit it on "
            "other data first. In a parameter grid, wrap it in FrozenEstimator."
        ) from None
