"""Checking X and y before any training."""

from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, assert_all_finite, column_or_1d, get_tags

from p2l_sklearn._data.outputs import final_step
from p2l_sklearn._data.rows import indexable, is_missing, library, n_rows
from p2l_sklearn._learners.parts import is_net, parts

_BUNDLES = {
    "catboost": "Pool",
    "xgboost": "DMatrix",
    "lightgbm": "Dataset",
    "torch": "Dataset",
}


def tags_of(estimator: Any) -> Tags:
    """Return an estimator's tags, or the defaults if it declares none."""
    declares = isinstance(final_step(estimator), BaseEstimator)
    return get_tags(estimator if declares else BaseEstimator())


def check_y(y: Any, base: Any, classifies: bool) -> NDArray[Any]:
    """Return y as an array of labels or targets."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    values = np.asarray(y)
    if values.ndim == 0 or values.dtype.kind == "c":
        kind = "Complex data" if values.ndim else f"A {type(y).__name__}"
        raise ValueError(
            f"{kind} not supported as y. Pass one real value for each row."
        )
    _check_complete(values)
    if values.dtype == object and all(
        isinstance(v, Number | np.bool_) for v in values.flat
    ):
        values = np.array(values.tolist())
    if classifies:
        return _labels(values)
    if values.dtype.kind not in "biuf":
        raise ValueError(
            f"y holds {values.flat[0]!r}, but a regressor needs numbers. "
            "Convert y, or use P2LClassifier for labels."
        )
    is_multi = tags_of(base).target_tags.multi_output or is_net(final_step(base))
    if values.shape[1:] == (1,) and not is_multi:
        values = column_or_1d(values, warn=True)
    return values


def check_X(X: Any, base: Any) -> Any:
    """Return X in the form given, or the nearest one whose rows can be taken."""
    if any(
        _BUNDLES.get(kind.__module__.partition(".")[0]) == kind.__name__
        for kind in type(X).__mro__
    ):
        raise ValueError(
            f"X is a {type(X).__name__}, which holds its rows and labels together, so "
            "they can't be split. Pass the features as X and the labels as y. Name "
            "categorical columns on the estimator, and give a net its dataset class."
        )
    X, tags = indexable(X), tags_of(base)
    count = n_rows(X)
    if count is None:
        raise ValueError(
            f"X is a {type(X).__name__} with no rows to count. Pass an array, a "
            "DataFrame, a sparse matrix, a list, or a dict of equally long arrays."
        )
    if tags.input_tags.pairwise:
        X = X if sparse.issparse(X) else np.asarray(X)
        if X.shape != (count, count):
            raise ValueError(
                f"X has shape {X.shape}, but a precomputed kernel must be a square "
                "matrix. Pass the kernel between all training rows."
            )
    if _needs_finite_numbers(base, tags):
        _check_finite(X, type(base).__name__)
    return X


def _labels(y: NDArray[Any]) -> NDArray[Any]:
    if y.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"y should be a 1d array of labels, but has shape {y.shape}. Undo a "
            "one-hot encoding with argmax, or fit one P2LClassifier for each column."
        )
    labels: NDArray[Any] = column_or_1d(y, warn=True)
    if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
        raise ValueError(
            "Unknown label type: y is continuous, but a classifier needs classes. "
            "Use P2LRegressor."
        )
    if labels.dtype == object and len({isinstance(v, str) for v in labels}) > 1:
        raise ValueError("y mixes strings with other labels. Convert it to one type.")
    return labels


def _check_complete(y: NDArray[Any]) -> None:
    missing: NDArray[np.bool_]
    if y.dtype == object:
        missing = np.array([is_missing(value) for value in y.flat]).reshape(y.shape)
    else:
        missing = ~np.isfinite(y) if y.dtype.kind in "fmM" else np.zeros(0, dtype=bool)
    if missing.any():
        raise ValueError(
            f"Input y contains NaN, infinity or a missing value ({missing.sum()} in "
            f"all, the first in row {np.argwhere(missing)[0, 0]}). Drop those rows."
        )


def _needs_finite_numbers(base: Any, tags: Tags) -> bool:
    # The tags of composite and third-party estimators often say so falsely.
    is_single = sum(hasattr(part, "fit") for part in parts(base)) == 1
    has_own_kernel = callable(getattr(base, "kernel", None))
    refuses = not (tags.input_tags.allow_nan or tags.no_validation or has_own_kernel)
    return library(base) == "sklearn" and is_single and refuses


def _check_finite(X: Any, name: str) -> None:
    """Raise as the base would on all rows, wherever the split puts the bad one."""
    if library(X) in ("pandas", "polars"):
        X = np.asarray(X)
    if isinstance(X, np.ndarray) and X.dtype == object:
        if any(type(value).__name__ == "NAType" for value in X.flat):
            raise ValueError(
                f"Input X contains pd.NA, and {name} takes no missing values. Put an "
                "imputer inside the estimator, or drop those rows."
            )
        X = X.astype(float)
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        assert_all_finite(X, estimator_name=name, input_name="X")
