"""Checking the fit parameters, and addressing them to the base estimator."""

from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing

from p2l_sklearn._data.rows import n_rows
from p2l_sklearn._data.table import Table, is_validation_data
from p2l_sklearn._models.addressing import addressed
from p2l_sklearn._models.parts import parts
from p2l_sklearn._models.pipelines import final_estimator
from p2l_sklearn._tasks.base import Task

_VALIDATION_ROWS = ("eval_set", "eval_X", "X_val", "validation_data")
# These shift each row's prediction, and predict knows nothing of them.
_OFFSETS = ("base_margin", "init_score", "baseline", "offset", "exposure")


class FitArguments(NamedTuple):
    """What ``fit`` was given."""

    X: Any
    y: Any
    groups: Any
    seen: Any
    params: dict[str, Any]


def route(
    estimator: Any, base: Any, arguments: FitArguments, splits_groups: bool
) -> FitArguments:
    """Return the arguments with the fit parameters named as the base takes them."""
    params, groups = arguments.params, arguments.groups
    for name, value in params.items():
        # step__groups also means that rows are related, so split by it.
        is_per_row = name.endswith("__groups") and n_rows(value) == len(arguments.y)
        if groups is None and is_per_row and splits_groups:
            arguments = arguments._replace(groups=value)
    params = addressed(base, params, groups)
    if params and get_config()["enable_metadata_routing"]:
        params = dict(process_routing(estimator, "fit", **params)["estimator"]["fit"])
    return arguments._replace(params=params)


def check_fit_params(
    table: Table, arguments: FitArguments, base: Any, task: Task
) -> list[str]:
    """Refuse fit parameters that would void the certificate. Return any caveats."""
    caveats = []
    for name, value in table.params.items():
        if name.endswith(_VALIDATION_ROWS) and value is not None:
            given = arguments.params[name]
            caveats.append(_check_validation_rows(name, given, arguments.X))
        elif name.endswith("sample_weight") and not is_validation_data(name):
            _check_weights(name, value, table.y, task)
        elif table.is_per_row(name) and _shifts_predictions(name, base):
            raise ValueError(
                f"{name} changes each row's prediction, but the certified predict "
                "takes X alone, so the model would be scored without it. Make it a "
                "column of X, or subtract it from y."
            )
    return caveats


def _shifts_predictions(name: str, base: Any) -> bool:
    name, last = name.rpartition("__")[2], final_estimator(base)
    return name in _OFFSETS or (
        hasattr(last, "predict") and name in signature(last.predict).parameters
    )


def _check_weights(name: str, weights: Any, y: Any, task: Task) -> None:
    if (count := n_rows(weights)) is None:
        return
    if count != len(y):
        raise ValueError(
            f"{name} has {count} entries for {len(y)} rows. "
            "Pass one weight for each row."
        )
    if np.ndim(weights) == 1:
        weighted = task.classes(y[np.asarray(weights) != 0])
        if len(weighted) < min(2, len(task.classes(y))):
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
