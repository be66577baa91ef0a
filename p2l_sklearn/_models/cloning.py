"""Unfitted copies of estimators, those that scikit-learn's ``clone`` refuses too."""

from typing import Any

from sklearn.base import clone


def clone_any(thing: Any) -> Any:
    """Clone an estimator, or any parameter that may hold estimators."""
    try:
        return clone(thing, safe=False)
    except RuntimeError:  # Its constructor copies a parameter, as CatBoost's does.
        if isinstance(thing, dict):
            return {name: clone_any(value) for name, value in thing.items()}
        if isinstance(thing, list | tuple):
            return type(thing)(map(clone_any, thing))
        return type(thing)(**clone_any(thing.get_params(deep=False)))
