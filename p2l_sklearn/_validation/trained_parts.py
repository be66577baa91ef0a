"""Noticing parts of an estimator that were trained before the fit."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from inspect import getclosurevars, isfunction, ismethod
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from p2l_sklearn._data.rows import library
from p2l_sklearn._models.parts import parts

_CONTINUED_MODELS = ("init_model", "xgb_model")  # Of the boosters' fit methods.


def trained_part_caveats(clones: list[Any], fit_params: Mapping[str, Any]) -> list[str]:
    """Return a caveat for each trained model that cloning has left as it was."""
    names = [type(model).__name__ for model in _trained_models(clones)]
    names += [name for name, value in fit_params.items() if _is_a_start(name, value)]
    return [trained_before(name) for name in dict.fromkeys(names)]


def trained_before(name: str) -> str:
    """Say what a certificate depends on, where some part was trained elsewhere."""
    return (
        f"{name} was trained before this fit, on rows that can't be checked. The "
        "certificate holds only if it never saw the certifying rows: mark any that it "
        "did see with fit(X, y, seen=mask)."
    )


def _is_a_start(name: str, value: Any) -> bool:
    """Tell whether a fit parameter gives a model, or weights, to continue from."""
    if name.endswith("coef_init"):
        return bool(np.any(value))
    is_model = name.endswith(_CONTINUED_MODELS) or hasattr(value, "predict")
    return is_model and value is not None


def _trained_models(thing: Any) -> Iterator[Any]:
    for part in parts(thing):
        if isinstance(part, FrozenEstimator):
            yield part.estimator
        elif isinstance(part, partial):
            yield from _trained_models([part.func, part.args, part.keywords])
        else:
            used = [each for each in _used_by(part) if hasattr(each, "get_params")]
            yield from filter(_is_trained, [part, *parts(used)])


def _used_by(part: Any) -> list[Any]:
    """Return what a function can call, as in ``FunctionTransformer(model.predict)``."""
    if ismethod(part):
        return [part.__self__]
    if isfunction(part):
        with suppress(ValueError):  # It names a variable that is not yet set.
            found = getclosurevars(part)
            return [*found.nonlocals.values(), *found.globals.values()]
    return []


def _is_trained(model: Any) -> bool:
    # skorch's callbacks have parameters and attributes such as misses_, but no fit.
    is_estimator = hasattr(model, "get_params") and hasattr(model, "fit")
    if isinstance(model, type) or not is_estimator:
        return False
    if library(model) == "catboost":
        return bool(model.is_fitted())
    if library(model) == "xgboost":
        return bool(model.__sklearn_is_fitted__())
    # An untrained skorch net has fitted attributes, and says so in initialized_.
    attributes, parameters = vars(model), model.get_params(deep=False)
    return bool(attributes.get("initialized_", True)) and any(
        name.endswith("_") and not name.startswith("_") and value is not None
        for name, value in attributes.items()
        if name not in parameters
    )
