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
from scipy import sparse

from p2l_sklearn import _fingerprint as today
from p2l_sklearn._arrays import Array
from p2l_sklearn._fingerprint import Hashes, _joined, combine, scramble
from p2l_sklearn._fingerprint import _of_rows as of_sparse
from p2l_sklearn._rows import chunks, columns, is_frame, is_missing, library


def row_hashes_0_2_0(X: Any, y: Array) -> Hashes:
    return _joined([_of_rows(X), _of_rows(y)])


def _of_rows(X: Any) -> Hashes:
    if sparse.issparse(X):  # First, as a DOK matrix is a Mapping too.
        return of_sparse(X)
    if isinstance(X, Mapping):
        return _joined(_of_rows(X[key]) for key in sorted(X, key=str))
    if is_frame(X):  # A polars column can hold an array or a struct in each row.
        cells = (scramble(_of_rows(c)) if c.ndim > 1 else _cells(c) for c in columns(X))
        terms = map(np.multiply, today.keys(X.shape[1]), cells)
        return sum(terms, np.zeros(len(X), dtype=np.uint64))
    if isinstance(X, list | tuple):
        return np.array([_of_item(item) for item in X], dtype=np.uint64)
    array = np.asarray(X.detach().cpu().float() if library(X) == "torch" else X)
    parts = (array[rows] for rows in chunks(array, np.arange(len(X))))
    return np.concatenate([combine(_cells(p).reshape(len(p), -1)) for p in parts])


def _of_item(item: Any) -> int:
    if not (isinstance(item, np.ndarray) or library(item) == "torch"):
        item = np.fromiter(item if isinstance(item, list | tuple) else [item], object)
    return int(_of_rows(item[None])[0])


def _cells(values: Array) -> Hashes:
    """Return the bits of each entry. Zero gives zero, as a sparse matrix needs."""
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]").astype(np.uint64)
    if values.dtype.kind in "biuf":
        return today.cell_hashes(values)
    items = values.ravel().tolist()
    texts = {v: today.of_text(v) for v in {v for v in items if type(v) is str}}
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
        return today.of_text(str(item) if isinstance(item, str) else joblib.hash(item))
    except (PicklingError, TypeError, AttributeError):  # Its content can't be read.
        return today.of_text(type(item).__name__)
