"""Checking X and y before any training."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from p2l_sklearn._data.rows import indexable, n_rows
from p2l_sklearn._data.table import Table
from p2l_sklearn._models.parts import tags_of
from p2l_sklearn._tasks.base import Task
from p2l_sklearn._validation.parameters import Parameters

# Each library's type that holds rows and labels together.
_BUNDLES = {
    "catboost": "Pool",
    "xgboost": "DMatrix",
    "lightgbm": "Dataset",
    "torch": "Dataset",
}


def check_rows(X: Any, y: Any, base: Any, task: Task) -> tuple[Any, NDArray[Any]]:
    """Return X and y in forms whose rows can be taken."""
    X = check_X(X, base)
    y = task.check_y(y, base, n_rows(X) or 0)
    if n_rows(X) != len(y):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows(X)} and "
            f"{len(y)}. Pass one target for each row."
        )
    return X, y


def make_table(
    X: Any, y: NDArray[Any], params: dict[str, Any], parameters: Parameters, base: Any
) -> Table:
    """Join the checked rows to the fit parameters."""
    is_kernel = tags_of(base).input_tags.pairwise
    for name in ("initial_estimator", "scale_estimator"):
        if is_kernel and getattr(parameters, name) is not None:
            raise ValueError(
                f"{name} can't score a precomputed kernel, whose columns are "
                "other rows than it was fitted on. Use a callable kernel instead."
            )
    params = {
        name: indexable(value) if _is_array(value) else value
        for name, value in params.items()
    }
    return Table(X, y, params, is_kernel)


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
    X = indexable(X)
    count = n_rows(X)
    if count is None:
        raise ValueError(
            f"X is a {type(X).__name__} with no rows to count. Pass an array, a "
            "DataFrame, a sparse matrix, a list, or a dict of equally long arrays."
        )
    if tags_of(base).input_tags.pairwise:
        X = X if sparse.issparse(X) else np.asarray(X)
        if X.shape != (count, count):
            raise ValueError(
                f"X has shape {X.shape}, but a precomputed kernel must be a square "
                "matrix. Pass the kernel between all training rows."
            )
    return X


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or sparse.issparse(value)
