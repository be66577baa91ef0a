"""Finding missing and infinite values in X, and copying them into other rows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing  # Documented, despite its name.

from p2l_sklearn._data.rows import is_frame, library
from p2l_sklearn._engine.ranking import Mask, Positions

_NO_NUMBERS = ("datetime", "timedelta", "period", "interval")
_AS_FLOATS = (float, np.floating, type(None))  # None becomes NaN.


class Cells(NamedTuple):
    """Places in X. Beyond two dimensions, a column is a place in the flattened row."""

    rows: Positions
    columns: Positions

    def where(self, mask: Mask) -> "Cells":
        """Keep some of the places."""
        return Cells(self.rows[mask], self.columns[mask])


def as_grid(X: Any) -> Any:
    """Turn a list of equally long lists into an array. Leave anything else."""
    is_nested = isinstance(X, list | tuple) and all(
        isinstance(row, list | tuple | np.ndarray) for row in X
    )
    if is_nested:
        with suppress(ValueError):  # Rows of different shapes.
            grid = np.array(X, dtype=object)
            return grid if grid.ndim == 2 else X
    return X


def unusual_cells(X: Any, as_numbers: bool) -> dict[str, Cells]:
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


def copy_cells(X: Any, cells: Cells, target: Any) -> Any:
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
