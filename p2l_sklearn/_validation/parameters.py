"""Checking an estimator's parameters before any training."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from p2l_sklearn._models.parts import is_net, parts
from p2l_sklearn._models.quantile_pair import QuantilePair
from p2l_sklearn._tasks.base import Task
from p2l_sklearn._tasks.regression import Regression
from p2l_sklearn._validation.settings import check_settings, is_among

_TO_FIT = ("fit", "get_params")


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """The parameters of any P2L estimator, which documents them.

    Those with a default are the ones that an estimator or a subclass may lack.
    """

    decision_threshold: float | None = None
    target_risk: float | None
    delta: float
    bound: str = "two-sided"
    loss: Any = "auto"
    pretrain_size: float
    initial_estimator: Any
    picks_per_round: Any
    max_rounds: int | None
    warm_start: str | bool
    refit_params: dict[str, Any] | None
    shuffle: bool
    random_state: Any
    verbose: int
    pick_budget: str | int | None = None
    reweight: str | bool = "auto"
    loss_name: str | None = None
    target_class: Any = None
    scale_estimator: Any = None

    @property
    def only_certifies(self) -> bool:
        """Whether ``initial_estimator`` is certified as it is, without any refit."""
        has_no_refit = self.max_rounds == 0 or self.pick_budget == 0
        return self.initial_estimator is not None and has_no_refit

    @classmethod
    def of(cls, estimator: Any, task: Task) -> Self:
        """Read them from an estimator."""
        names = [field.name for field in fields(cls) if hasattr(estimator, field.name)]
        given = {name: getattr(estimator, name) for name in names}
        given["initial_estimator"] = task.as_estimator(given["initial_estimator"])
        return cls(**given)


def check_parameters(parameters: Parameters, base: Any, task: Task) -> list[str]:
    """Raise an error that names the first wrong parameter. Return any caveats."""
    check_settings(vars(parameters))
    if isinstance(base, FrozenEstimator):
        raise ValueError(
            "estimator=FrozenEstimator can't learn from picks. To certify a model that "
            "was fitted on other data, pass it as initial_estimator, with "
            "pretrain_size=0 and pick_budget=0."
        )
    for name, model in _members("estimator", base, parameters.loss).items():
        _check_model(name, model, _TO_FIT, task)
    scored = parameters.initial_estimator if parameters.only_certifies else base
    _check_loss(parameters.loss, parameters.decision_threshold, scored, task)
    if parameters.initial_estimator is not None:
        initial = parameters.initial_estimator
        for model in _members("initial_estimator", initial, parameters.loss).values():
            _check_initial(model, task)
    _check_combination(parameters, task)
    scale, caveats = parameters.scale_estimator, []
    if scale is not None:
        _check_model("scale_estimator", scale, _TO_FIT, Regression())
    for net in filter(is_net, parts([base, scale, parameters.refit_params])):
        from p2l_sklearn._learners.nets.isolation import check_starting_weights

        caveats += check_starting_weights(net)
    return list(dict.fromkeys(caveats))


def _check_combination(parameters: Parameters, task: Task) -> None:
    label, loss = parameters.target_class, parameters.loss
    if label is not None and not task.takes_target_class:
        raise ValueError(
            f"target_class={label!r} needs one class for each row, but y has several "
            "columns. Fit a P2LClassifier on that label's column alone."
        )
    if label is not None and np.ndim(label):
        raise ValueError(f"target_class={label!r} is not valid. Name one label.")
    if label is not None and parameters.target_risk is None:
        raise ValueError(
            "target_class needs a target_risk: the share of that class that may be "
            "missed, such as 0.05."
        )
    if label is not None and parameters.decision_threshold is not None:
        raise ValueError(
            "target_class finds its own cut-off. Leave decision_threshold at None."
        )
    is_absolute = is_among(loss, "auto", "absolute_error")
    if parameters.scale_estimator is not None and not is_absolute:
        raise ValueError(
            f"scale_estimator scales the absolute error, and can't go with "
            f"loss={loss!r}. Use one of the two."
        )
    if parameters.loss_name is not None and not callable(loss):
        raise ValueError("loss_name names a loss of your own. Pass one as loss.")


def _members(name: str, model: Any, loss: Any) -> dict[str, Any]:
    """Return the estimators that the user gave for a parameter: one, or a pair."""
    if not isinstance(model, QuantilePair):
        return {name: model}
    if not is_among(loss, "quantile"):
        raise ValueError(
            f"{name} is a pair, which stands for a lower and an upper quantile, but "
            f"loss={loss!r}. Use loss='quantile', or pass one estimator."
        )
    return {f"{name}[0]": model.lower, f"{name}[1]": model.upper}


def _check_model(name: str, model: Any, needs: tuple[str, ...], task: Task) -> None:
    if isinstance(model, type):
        raise ValueError(
            f"{name}={model.__name__} is a class. Pass an instance: {model.__name__}()."
        )
    needs = (*needs, task.method)
    # The class too: some estimators show a method only once they are fitted.
    has = set(dir(type(model))).union(filter(partial(hasattr, model), needs))
    if missing := [method for method in needs if method not in has]:
        raise ValueError(
            f"{name}={model!r} has no {' or '.join(missing)} method. "
            f"Pass a scikit-learn {task.estimator_type.replace('_', ' ')}."
        )
    kind = (
        get_tags(model).estimator_type if hasattr(model, "__sklearn_tags__") else None
    )
    if kind in ("classifier", "regressor") and kind != task.estimator_type:
        raise ValueError(
            f"{name}={type(model).__name__} is a {kind}. "
            f"Wrap it in P2L{kind.capitalize()} instead."
        )
    task.check_model(name, model)


def _check_loss(loss: Any, threshold: Any, base: Any, task: Task) -> None:
    if callable(loss):
        return
    names = tuple(task.losses)
    if not is_among(loss, *names):
        raise ValueError(
            f"loss={loss!r} is not valid. Use one of {names}, or a "
            "function (estimator, X, y) that returns a loss for each row."
        )
    task.losses[loss].check_estimator(base)
    if (
        threshold is not None
        and threshold < 0
        and not task.losses[loss].can_be_negative
    ):
        raise ValueError(
            f"decision_threshold={threshold!r} would fail every row, as this loss is "
            "never negative. Use the largest loss that you accept."
        )


def _check_initial(initial: Any, task: Task) -> None:
    _check_model("initial_estimator", initial, (), task)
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
