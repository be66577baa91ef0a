"""Checking X and y before any training, and cutting training lists from them."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing

from p2l_sklearn._fit.record import P2LEstimator
from p2l_sklearn._isolation import Attempt, global_seeds
from p2l_sklearn._loop.split import Mask, Positions
from p2l_sklearn._model.composite import parts, tags_of
from p2l_sklearn._model.tasks import Task
from p2l_sklearn._refit.refitter import Templates
from p2l_sklearn._rows import TrainingList, indexable, is_frame, library, n_rows, take

# Each library's type that holds rows and labels together.
_BUNDLES = {
    "catboost": "Pool",
    "xgboost": "DMatrix",
    "lightgbm": "Dataset",
    "torch": "Dataset",
}
_TRIAL_ROWS = 200
_REMEDIES = {
    "NaN": "Put an imputer inside the estimator, or drop those rows.",
    "infinity": "Replace it with a finite value, or with NaN for an imputer.",
    "pd.NA": "Use NaN in its place: X.astype(object).where(X.notna(), np.nan).",
}
_NO_NUMBERS = ("datetime", "timedelta", "period", "interval")
_AS_FLOATS = (float, np.floating, type(None))  # None becomes NaN.


@dataclass(frozen=True)
class Table:
    """The user's rows, untouched."""

    X: Any
    y: NDArray[Any]
    params: dict[str, Any]
    pairwise: bool  # Whether X is a precomputed kernel.

    def training_list(self, rows: Positions) -> TrainingList:
        """Copy these rows, and the fit parameters."""
        X = take(self.X, rows)
        params = {
            name: take(value, rows) if self.is_per_row(name) else _copy(name, value)
            for name, value in self.params.items()
        }
        return TrainingList(
            X[:, rows] if self.pairwise else X, take(self.y, rows), params
        )

    def is_per_row(self, name: str) -> bool:
        """Tell whether a fit parameter has an entry for each row of X."""
        is_other = is_validation_data(name) or name.endswith("_init")  # As coef_init.
        return n_rows(self.params[name]) == len(self.y) and not is_other


def is_validation_data(name: str) -> bool:
    """Tell whether a fit parameter is about other rows than X's, however many."""
    words = name.rpartition("__")[2].split("_")
    return not {"eval", "val", "valid", "validation"}.isdisjoint(words)


def _copy(name: str, value: Any) -> Any:
    """Copy data and models. Leave what only records: callbacks, functions and logs.

    scikit-learn trains ``coef_init`` in place, for one. The next fit, or the next
    candidate of a search, would start from weights that have seen its certifying rows.
    """
    if type(value) in (list, tuple):
        return type(value)(_copy(name, item) for item in value)
    if type(value) is dict:
        return {key: _copy(name, item) for key, item in value.items()}
    is_model = hasattr(value, "predict") or hasattr(value, "state_dict")
    records = "callback" in name or callable(value) or hasattr(value, "write")
    if is_model or not records:
        with Attempt():  # A handle to native memory, such as a Pool, can't be copied.
            return deepcopy(value)
    return value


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
    X: Any, y: NDArray[Any], params: dict[str, Any], settings: P2LEstimator, base: Any
) -> Table:
    """Join the checked rows to the fit parameters."""
    is_kernel = tags_of(base).input_tags.pairwise
    for name in ("initial_estimator", "scale_estimator"):
        if is_kernel and getattr(settings, name) is not None:
            raise ValueError(
                f"{name} can't score a precomputed kernel, whose columns are "
                "other rows than it was fitted on. Use a callable kernel instead."
            )
    params = {
        name: indexable(v) if hasattr(v, "__array__") or sparse.issparse(v) else v
        for name, v in params.items()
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


class Cells(NamedTuple):
    """Places in X. Beyond two dimensions, a column is a place in the flattened row."""

    rows: Positions
    columns: Positions

    def where(self, mask: Mask) -> "Cells":
        """Keep some of the places."""
        return Cells(self.rows[mask], self.columns[mask])


def check_unusual_values(
    table: Table, pretraining: Positions, templates: Templates
) -> None:
    """Raise if X holds a NaN, an infinity or a pd.NA that the base can't take.

    Otherwise such a row would raise in pretraining under one seed, and merely count as
    a failure under another.
    """
    X, base = _as_grid(table.X), templates.first
    as_numbers = _needs_numbers(base)
    is_strict = as_numbers and not tags_of(base).input_tags.allow_nan

    def error_on(data: TrainingList) -> Exception | None:
        with Attempt() as attempt, global_seeds(0):
            templates.make_learner().start(base, data)
        return attempt.error

    for kind, cells in _unusual_cells(X, as_numbers).items():
        error, first = None, cells.rows.min()
        if kind == "NaN":  # Pretraining tries its own, and missing values are common.
            tried = cells.columns[np.isin(cells.rows, pretraining)]
            cells = cells.where(~np.isin(cells.columns, tried))
        rows = pretraining[~np.isin(pretraining, cells.rows)]
        rows = np.random.default_rng(0).permutation(rows)[:_TRIAL_ROWS]
        if not is_strict and len(rows) and len(cells.rows):
            # No estimator may be fitted on an unpicked certifying row, not even for a
            # trial. So only the unusual value itself is copied from one.
            trial = table.training_list(rows)
            error = error_on(replace(trial, X=_copy_cells(X, cells, trial.X)))
        if is_strict or (error and not error_on(table.training_list(rows))):
            cause = f" It raised {type(error).__name__}: {error}" if error else ""
            # An estimator that refuses NaN has no use for it in place of pd.NA.
            remedy = _REMEDIES["NaN" if is_strict and kind == "pd.NA" else kind]
            raise ValueError(
                f"Input X contains {kind}, first in row {first}, and "
                f"{type(base).__name__} can't be fitted with it. {remedy}{cause}"
            ) from error


def _needs_numbers(estimator: Any) -> bool:
    """Tell whether an estimator is known to refuse text and other objects in X."""
    # The tags of composite and third-party estimators often say so falsely.
    is_single = sum(hasattr(part, "fit") for part in parts(estimator)) == 1
    takes_objects = (
        tags_of(estimator).no_validation
        or callable(getattr(estimator, "kernel", None))
        or hasattr(estimator, "categorical_features")
    )
    return library(estimator) == "sklearn" and is_single and not takes_objects


def _as_grid(X: Any) -> Any:
    """Turn a list of equally long lists into an array. Leave anything else."""
    is_nested = isinstance(X, list | tuple) and all(
        isinstance(row, list | tuple | np.ndarray) for row in X
    )
    if is_nested:
        with suppress(ValueError):  # Rows of different shapes.
            grid = np.array(X, dtype=object)
            return grid if grid.ndim == 2 else X
    return X


def _unusual_cells(X: Any, as_numbers: bool) -> dict[str, Cells]:
    """Find each of "NaN", "infinity" and "pd.NA" that X holds.

    With ``as_numbers``, text and objects are converted to floats, and may raise.
    """
    if sparse.issparse(X):
        entries = X.tocoo()
        masks = _kinds(entries.data, as_numbers)
        every = Cells(entries.row, entries.col)
        return {kind: every.where(mask) for kind, mask in masks.items()}
    if is_frame(X) and as_numbers:
        X = np.asarray(X)
    if is_frame(X):
        blocks = list(_number_columns(X))
    elif isinstance(X, np.ndarray) and X.size:
        blocks = [(0, X.reshape(len(X), -1))]
    else:
        return {}
    found: dict[str, list[NDArray[np.intp]]] = {}
    for first_column, block in blocks:
        for kind, mask in _kinds(block, as_numbers).items():
            found.setdefault(kind, []).append(
                np.argwhere(mask) + np.array([0, first_column])
            )
    return {kind: Cells(*np.concatenate(each).T) for kind, each in found.items()}


def _copy_cells(X: Any, cells: Cells, target: Any) -> Any:
    """Write one of these cells of each column of X into the first row of ``target``."""
    _, firsts = np.unique(cells.columns, return_index=True)
    places = [(int(cells.rows[i]), int(cells.columns[i])) for i in firsts]
    if sparse.issparse(target):
        editable = target.tolil()
        for row, column in places:
            editable[0, column] = X[row, column]
        return editable.asformat(target.format)
    if isinstance(target, list):
        first = list(target[0])
        for row, column in places:
            first[column] = X[row, column]
        return [first, *target[1:]]
    target = target.clone() if library(target) == "polars" else target.copy()
    source, editable = (
        each.reshape(len(each), -1)
        if isinstance(each, np.ndarray)
        else getattr(each, "iloc", each)
        for each in (X, target)
    )
    for row, column in places:
        editable[0, column] = source[row, column]
    return target


def _number_columns(frame: Any) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield each column's position and values, or at least where they are missing.

    Times and categories are slow to turn into an array, and hold no infinity.
    """
    for j, dtype in enumerate(frame.dtypes):
        if str(dtype) == "category":
            yield j, np.where(frame.iloc[:, [j]].isna(), np.nan, 0)
        elif not str(dtype).startswith(_NO_NUMBERS):
            column = np.asarray(_safe_indexing(frame, j, axis=1))
            if column.ndim == 1:
                yield j, column[:, None]


def _kinds(values: NDArray[Any], as_numbers: bool) -> dict[str, Mask]:
    masks = {}
    if values.dtype == object:
        types = set(map(type, values.flat))
        blanks = tuple(kind for kind in types if kind.__name__ == "NAType")
        floats = tuple(kind for kind in types if issubclass(kind, _AS_FLOATS))
        masks["pd.NA"] = _is_instance(values, blanks)
        is_number = ~masks["pd.NA"] if as_numbers else _is_instance(values, floats)
        values = np.where(is_number, values, 0).astype(float)
    elif as_numbers and values.dtype.kind in "SU":
        values = values.astype(float)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        masks |= {"NaN": np.isnan(values), "infinity": np.isinf(values)}
    return {kind: mask for kind, mask in masks.items() if mask.any()}


def _is_instance(values: NDArray[Any], types: tuple[type, ...]) -> Mask:
    if not types:
        return np.zeros(values.shape, dtype=bool)
    return np.reshape([isinstance(value, types) for value in values.flat], values.shape)
