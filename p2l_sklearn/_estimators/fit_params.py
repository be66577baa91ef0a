"""Checking the fit parameters, and addressing them to the base estimator."""

from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from p2l_sklearn._data.outputs import final_step
from p2l_sklearn._data.rows import indexable, n_rows
from p2l_sklearn._data.table import Table, is_validation_data
from p2l_sklearn._learners.parts import parts

_VALIDATION_ROWS = ("eval_set", "eval_X", "X_val", "validation_data")
# These shift each row's prediction, and predict knows nothing of them.
_OFFSETS = ("base_margin", "init_score", "baseline", "offset", "exposure")


def addressed(params: dict[str, Any], groups: Any, base: Any) -> dict[str, Any]:
    """Send a plain ``sample_weight`` to the last step, and groups too if it asks."""
    prefix, last = "", base
    while isinstance(last, Pipeline):
        step, last = last.steps[-1]
        prefix += f"{step}__"
    named = {prefix * (name == "sample_weight") + name: v for name, v in params.items()}
    if groups is not None and _takes_groups(last):
        named.setdefault(f"{prefix}groups", groups)
    return named


def check_fit_params(
    params: dict[str, Any],
    table: Table,
    given_X: Any,
    base: Any,
    classifies: bool,
    caveats: list[str],
) -> Table:
    """Add the fit parameters to the table, in forms whose rows can be taken."""
    if n_rows(table.X) != len(table.y):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows(table.X)} and "
            f"{len(table.y)}. Pass one target for each row."
        )
    table = replace(table, params={k: _indexable(v) for k, v in params.items()})
    for name, value in table.params.items():
        if name.endswith(_VALIDATION_ROWS) and value is not None:
            caveats.append(_check_validation_rows(name, params[name], given_X))
        elif name.endswith("sample_weight") and not is_validation_data(name):
            _check_weights(name, value, table.y, classifies)
        elif table.is_per_row(name) and _shifts_predictions(name, base):
            raise ValueError(
                f"{name} changes each row's prediction, but the certified predict "
                "takes X alone, so the model would be scored without it. Make it a "
                "column of X, or subtract it from y."
            )
    return table


def _indexable(value: Any) -> Any:
    is_array = hasattr(value, "__array__") or sparse.issparse(value)
    return indexable(value) if is_array else value


def _takes_groups(estimator: Any) -> bool:
    splitter = getattr(estimator, "cv", None)
    return splits_by_group(splitter) or has_fit_parameter(estimator, "groups")


def splits_by_group(cv: Any) -> bool:
    """Tell whether this is a cross-validator that reads ``groups``."""
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def requests_groups(estimator: Any) -> bool:
    """Tell whether metadata routing would send ``groups`` to this estimator's fit."""
    try:
        return bool(get_routing_for_object(estimator).consumes("fit", ["groups"]))
    except NotImplementedError:
        return False


def _shifts_predictions(name: str, base: Any) -> bool:
    return name.rpartition("__")[2] in _OFFSETS or (
        hasattr(final_step(base), "predict")
        and name.rpartition("__")[2] in signature(final_step(base).predict).parameters
    )


def _check_weights(name: str, weights: Any, y: Any, classifies: bool) -> None:
    if (count := n_rows(weights)) is None:
        return
    if count != len(y):
        raise ValueError(
            f"{name} has {count} entries for {len(y)} rows. "
            "Pass one weight for each row."
        )
    if classifies and np.ndim(weights) == 1:
        weighted = np.unique(y[np.asarray(weights) != 0])
        if len(weighted) < min(2, len(np.unique(y))):
            raise ValueError(
                f"{name} is zero for all rows outside the classes {weighted.tolist()}, "
                "and a classifier needs two. Give weight to another class."
            )


def _check_validation_rows(name: str, value: Any, X: Any) -> str:
    remedy = "Pass other rows, or let the estimator split its own training list."
    for part in parts(value):
        are_arrays = isinstance(part, np.ndarray) and isinstance(X, np.ndarray)
        if part is X or (are_arrays and np.shares_memory(part, X)):
            raise ValueError(
                f"{name} holds rows of X, so certifying rows would steer every refit "
                f"and void the certificate. {remedy}"
            )
    return (
        f"{name} reaches every refit whole. The certificate holds only if none of its "
        "rows is in X."
    )
