"""Noticing parts of an estimator that were trained before the fit."""

from collections.abc import Iterator, Mapping
from functools import partial
from inspect import ismethod
from typing import Any

from sklearn.frozen import FrozenEstimator

from p2l_sklearn._models.parts import parts

_CONTINUED_MODELS = ("init_model", "xgb_model")  # Of the boosters' fit methods.


def trained_part_caveats(clones: list[Any], fit_params: Mapping[str, Any]) -> list[str]:
    """Return a caveat for each trained model that cloning has left as it was."""
    names = [type(model).__name__ for model in _trained_models(clones)]
    names += [
        name
        for name, value in fit_params.items()
        if value is not None
        and (name.endswith(_CONTINUED_MODELS) or hasattr(value, "predict"))
    ]
    return [trained_before(name) for name in dict.fromkeys(names)]


def trained_before(name: str) -> str:
    """Say what a certificate depends on, where some part was trained elsewhere."""
    return (
        f"{name} was trained before this fit, on rows that can't be checked. The "
        "certificate holds only if it never saw the certifying rows: mark any that it "
        "did see with fit(X, y, seen=mask)."
    )


def _trained_models(thing: Any) -> Iterator[Any]:
    for part in parts(thing):
        if isinstance(part, FrozenEstimator):
            yield part.estimator
        elif ismethod(part):  # As in FunctionTransformer(model.predict_proba).
            yield from _trained_models(part.__self__)
        elif isinstance(part, partial):
            yield from _trained_models([part.func, part.args, part.keywords])
        elif hasattr(part, "fit") and _has_fitted_attributes(part):
            yield part


def _has_fitted_attributes(model: Any) -> bool:
    names = getattr(model, "__dict__", {})
    # An untrained skorch net has a few such attributes, and says so in initialized_.
    return bool(names.get("initialized_", True)) and any(
        name.endswith("_") and not name.startswith("_") for name in names
    )
