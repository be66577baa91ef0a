"""Checking an estimator's parameters before any training."""

from functools import partial
from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from p2l_sklearn._checks import check_settings, is_among
from p2l_sklearn._learners.parts import is_net, parts
from p2l_sklearn._scores.choice import CLASS_LOSSES, ERROR_LOSSES


def check_parameters(params: dict[str, Any], base: Any, classifies: bool) -> None:
    """Raise an error that names the first wrong parameter and its remedy."""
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
    for net in filter(is_net, parts(base)):
        from p2l_sklearn._learners.nets.settings import check_starting_weights

        check_starting_weights(net)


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
    is_signed = classifies and loss != "cross_entropy"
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
