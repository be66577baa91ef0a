"""Checking an estimator's parameters before any training."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from p2l_sklearn._learners.parts import is_net, parts


def _is_count(value: Any, least: int = 0) -> bool:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    return bool(is_integer and value >= least)


def _is_number(value: Any) -> bool:
    return (
        isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    )


def _is_probability(value: Any) -> bool:
    return bool(_is_number(value) and 0 < value < 1)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_among(value: Any, *names: str) -> bool:
    return isinstance(value, str) and value in names


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "decision_threshold": (
        lambda v: v is None or _is_number(v),
        "a finite number or None",
    ),
    "target_risk": (
        lambda v: v is None or _is_probability(v),
        "a number strictly between 0 and 1, such as 0.1 for 10%, or None",
    ),
    "delta": (
        _is_probability,
        "a number strictly between 0 and 1, such as 0.05 for 95% confidence",
    ),
    "bound": (
        lambda v: _is_among(v, "two-sided", "one-sided", "focused"),
        "'two-sided', 'one-sided' or 'focused'",
    ),
    "pretrain_size": (
        lambda v: _is_count(v) or (_is_number(v) and 0 <= v < 1),
        "a share from 0 up to but not including 1, or a whole number of rows, "
        "so that some certifying rows are left",
    ),
    "picks_per_round": (
        lambda v: _is_among(v, "auto") or _is_count(v, 1) or callable(v),
        "'auto', an integer of 1 or more, or a function of the picks made",
    ),
    "max_rounds": (
        lambda v: v is None or _is_count(v),
        "an integer of 0 or more, or None",
    ),
    "warm_start": (
        lambda v: _is_flag(v) or _is_among(v, "auto"),
        "'auto', True or False",
    ),
    "refit_params": (
        lambda v: v is None or isinstance(v, dict),
        "a dict of the estimator's parameters, or None",
    ),
    "shuffle": (_is_flag, "True or False"),
    "random_state": (
        lambda v: v is None or _is_count(v) or isinstance(v, np.random.RandomState),
        "an integer of 0 or more, a RandomState or None",
    ),
    "verbose": (lambda v: _is_count(v) or _is_flag(v), "an integer of 0 or more"),
}


def check_parameters(params: dict[str, Any], base: Any, classifies: bool) -> None:
    """Raise an error that names the first wrong parameter and its remedy."""
    for name, (is_valid, expected) in _RULES.items():
        if not is_valid(params[name]):
            raise ValueError(f"{name}={params[name]!r} is not valid. Use {expected}.")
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


def checked_count(function: Callable[[int], Any], n_picks: int) -> int:
    """Call the user's ``picks_per_round``."""
    count = function(n_picks)
    if not _is_count(count, 1):
        raise ValueError(
            f"picks_per_round returned {count!r} after {n_picks} picks. "
            "It must return an integer of 1 or more."
        )
    return int(count)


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
    names = ("margin", "cross_entropy") if classifies else ("absolute_error",)
    if not _is_among(loss, "auto", *names):
        raise ValueError(
            f"loss={loss!r} is not valid. Use one of {('auto', *names)}, or a "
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
