"""Looking inside composite estimators."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.utils import Tags, get_tags

from p2l_sklearn._data.rows import library
from p2l_sklearn._models.pipelines import final_estimator

_FINITE = (
    SVC,
    KNeighborsClassifier,
    RandomForestClassifier,
    HistGradientBoostingClassifier,
)
_WELL_BEHAVED = {"sklearn", "xgboost", "lightgbm"}


def parts(thing: Any) -> Iterator[Any]:
    """Yield an estimator and all that its parameters hold, outside frozen models."""
    if isinstance(thing, list | tuple | dict):
        for item in thing.values() if isinstance(thing, dict) else thing:
            yield from parts(item)
    elif not isinstance(thing, type):
        yield thing
        if hasattr(thing, "get_params") and not isinstance(thing, FrozenEstimator):
            yield from parts(thing.get_params(deep=False))


def tags_of(estimator: Any) -> Tags:
    """Return an estimator's tags, or the defaults if it declares none."""
    declares = isinstance(final_estimator(estimator), BaseEstimator)
    return get_tags(estimator if declares else BaseEstimator())


def has_unknown_code(*estimators: Any) -> bool:
    """Tell whether any part is from outside scikit-learn, XGBoost and LightGBM.

    Such code may draw from a global generator, or look at other rows in its batch.
    """
    return any(map(_is_unknown_code, parts(estimators)))


def _is_unknown_code(part: Any) -> bool:
    if isinstance(part, FrozenEstimator):
        return has_unknown_code(part.estimator)
    if not hasattr(part, "fit"):
        is_stock = isinstance(part, np.ufunc | make_column_selector)
        return callable(part) and not is_stock
    # TargetEncoder's random_state is "deprecated", and it shuffles with the global one.
    is_unseedable = isinstance(getattr(part, "random_state", None), str)
    return is_unseedable or library(part) not in _WELL_BEHAVED


def has_finite_scores(estimator: Any) -> bool:
    """Tell whether a classifier's scores are never NaN, and cost a second pass."""
    last = final_estimator(estimator)
    return type(last) in _FINITE or library(last) in ("xgboost", "lightgbm", "catboost")


def needs_numbers(estimator: Any) -> bool:
    """Tell whether an estimator is known to refuse text and other objects in X."""
    # The tags of composite and third-party estimators often say so falsely.
    is_single = sum(hasattr(part, "fit") for part in parts(estimator)) == 1
    takes_objects = (
        tags_of(estimator).no_validation
        or callable(getattr(estimator, "kernel", None))
        or hasattr(estimator, "categorical_features")
    )
    return library(estimator) == "sklearn" and is_single and not takes_objects


def needs_finite_numbers(estimator: Any) -> bool:
    """Tell whether an estimator is known to refuse NaN and infinity as well."""
    return needs_numbers(estimator) and not tags_of(estimator).input_tags.allow_nan


def is_net(thing: object) -> bool:
    """Tell whether this is a skorch net, without importing skorch."""
    return "skorch" in sys.modules and isinstance(
        thing, sys.modules["skorch"].NeuralNet
    )
