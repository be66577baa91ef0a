"""Row hashes as release 0.2.0 computed them, to check the fingerprints that it stored.

Dates, decimals and other objects are hashed through their pickles, one cell at a time.
The hashes are part of a stored format, so they may not change.
"""

from collections.abc import Mapping
from numbers import Real
from pickle import PicklingError
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from p2l_sklearn._fingerprint import (
    Hashes,
    cell_hashes,
    combine,
    keys,
    of_text,
    scramble,
)
from p2l_sklearn._rows import chunks, columns, is_missing, library


def row_hashes_0_2_0(X: Any, y: NDArray[Any]) -> Hashes:
    """Return 64 bits for each row and its target."""
    return combine(np.column_stack([scramble(_of_rows(X)), scramble(_of_rows(y))]))


def _of_rows(X: Any) -> Hashes:
    if isinstance(X, Mapping) and not sparse.issparse(X):  # DOK is both.
        parts = [scramble(_of_rows(X[key])) for key in sorted(X, key=str)]
        return combine(np.column_stack(parts))
    if sparse.issparse(X):
        X = X.tocsr(copy=True)
        X.sum_duplicates()
        terms = _cells(X.data) * keys(X.shape[1])[X.indices]
        sums: Hashes = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
        return np.diff(sums.take(np.asarray(X.indptr)))
    if library(X) in ("pandas", "polars") and len(X.shape) == 2:
        total = np.zeros(len(X), dtype=np.uint64)
        for key, column in zip(keys(X.shape[1]), columns(X), strict=True):
            total += key * _of_column(column)
        return total
    if isinstance(X, list | tuple):
        return np.array([_of_item(item) for item in X], dtype=np.uint64)
    X = X.detach().cpu().float() if library(X) == "torch" else X
    array = np.asarray(X)
    parts = [array[rows[0] : rows[-1] + 1] for rows in chunks(array, np.arange(len(X)))]
    return np.concatenate([combine(_cells(p).reshape(len(p), -1)) for p in parts])


def _of_column(column: NDArray[Any]) -> Hashes:
    # A polars column can hold an array or a struct in each row.
    return _cells(column) if column.ndim == 1 else scramble(_of_rows(column))


def _of_item(item: Any) -> int:
    is_array = isinstance(item, list | tuple | np.ndarray) or library(item) == "torch"
    if not is_array:
        return int(combine(_cells(np.fromiter([item], dtype=object))[None])[0])
    if isinstance(item, list | tuple):
        item = np.fromiter(item, dtype=object)
    return int(_of_rows(item[None])[0])


def _cells(values: NDArray[Any]) -> Hashes:
    """Return the bits of each entry. Zero gives zero, as a sparse matrix needs."""
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]").astype(np.uint64)
    if values.dtype.kind in "biuf":
        return cell_hashes(values)
    items = values.ravel().tolist()
    texts = {text: of_text(text) for text in {v for v in items if type(v) is str}}
    numbers = [v if isinstance(v, Real | np.bool_) else np.nan for v in items]
    cells = _cells(np.array(numbers, dtype=float))
    for index, item in enumerate(items):
        if type(item) is str:
            cells[index] = texts[item]
        elif item is not numbers[index] and not is_missing(item):
            cells[index] = _of_object(item)
    return cells.reshape(values.shape)


def _of_object(item: Any) -> int:
    if isinstance(item, list | tuple | np.ndarray) or library(item) == "torch":
        return int(scramble(np.array([_of_item(item)], dtype=np.uint64))[0])
    if isinstance(item, Mapping):
        return _of_object(sorted(item.items(), key=lambda pair: str(pair[0])))
    try:
        return of_text(str(item) if isinstance(item, str) else joblib.hash(item))
    except (PicklingError, TypeError, AttributeError):  # Its content can't be read.
        return of_text(type(item).__name__)
