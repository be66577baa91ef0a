"""A hash of each row, from its values alone and whatever its container.

Fingerprints are stored in certificates, so these hashes are part of their format.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from p2l_sklearn._data.cell_hashes import (
    MISSING,
    as_array,
    cell_hashes,
    is_sequence,
    of_objects,
    of_sequence,
)
from p2l_sklearn._data.hashes_0_2_0 import row_hashes_0_2_0
from p2l_sklearn._data.mixing import Hashes, combine, keys, scramble
from p2l_sklearn._data.rows import chunks, is_frame, library

__all__ = ["Hashes", "fingerprint", "labels_fingerprint", "matches", "row_hashes"]


def row_hashes(X: Any, y: NDArray[Any]) -> Hashes:
    """Return 64 bits for each row and its target."""
    return _joined([_of_rows(X), _of_rows(y)])


def fingerprint(hashes: Hashes) -> str:
    """Digest the rows and their order."""
    return hashlib.sha256(hashes.astype("<u8").tobytes()).hexdigest()[:32]


def labels_fingerprint(y: NDArray[Any]) -> str:
    """Digest y alone."""
    return fingerprint(_of_rows(y))


def matches(stored_fingerprint: str, X: Any, y: NDArray[Any]) -> bool:
    """Tell whether a stored fingerprint is that of these rows, in this order.

    The two ways of hashing agree on numbers and text. The slow one is tried last.
    """
    return any(
        fingerprint(hashes(X, y)) == stored_fingerprint
        for hashes in (row_hashes, row_hashes_0_2_0)
    )


def _joined(parts: Iterable[Hashes]) -> Hashes:
    return combine(np.column_stack([scramble(part) for part in parts]))


def _of_rows(X: Any) -> Hashes:
    if sparse.issparse(X):  # First, as a DOK matrix is a Mapping too.
        return _of_sparse_rows(X)
    if isinstance(X, Mapping):
        return _joined(_of_rows(X[key]) for key in sorted(X, key=str))
    if is_frame(X):
        total = np.zeros(len(X), dtype=np.uint64)
        for key, column in zip(keys(X.shape[1]), _of_columns(X), strict=True):
            total += key * column
        return total
    if isinstance(X, list | tuple):
        return _of_listed_rows(X)
    if library(X) in ("pandas", "polars"):
        return combine(_of_series(X).reshape(len(X), -1))
    array = as_array(X)
    parts = [array[rows[0] : rows[-1] + 1] for rows in chunks(array, np.arange(len(X)))]
    return np.concatenate([combine(cell_hashes(p).reshape(len(p), -1)) for p in parts])


def _of_sparse_rows(X: Any) -> Hashes:
    X = X.tocsr(copy=True)
    X.sum_duplicates()
    terms = cell_hashes(X.data) * keys(X.shape[1])[X.indices]
    sums: Hashes = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    return np.diff(sums.take(np.asarray(X.indptr)))


def _of_listed_rows(rows: Any) -> Hashes:
    if not any(map(is_sequence, rows)):  # Such as a list of documents.
        return combine(of_objects(list(rows))[:, None])
    hashes = [of_sequence(row if is_sequence(row) else [row]) for row in rows]
    return np.array(hashes, dtype=np.uint64)


def _of_columns(frame: Any) -> Iterator[Hashes]:
    is_pandas = library(frame) == "pandas"
    for j in range(frame.shape[1]):
        cells = _of_series(frame.iloc[:, j] if is_pandas else frame.to_series(j))
        # A polars column can hold an array or a struct in each row.
        is_flat = cells.ndim == 1
        yield cells if is_flat else scramble(combine(cells.reshape(len(cells), -1)))


def _of_series(series: Any) -> Hashes:
    """Hash a column, and avoid the dtypes for which NumPy gets an object per cell."""
    dtype = series.dtype
    if library(series) == "polars":
        series = series.cast(float) if dtype.is_decimal() else series
    elif getattr(dtype, "tz", None) is not None:
        series = series.to_numpy(dtype="datetime64[us]")  # In UTC.
    elif dtype.name.startswith(("category", "interval", "period")):
        codes, distinct = series.factorize()
        # A missing value has the code -1, which reads the entry appended here.
        hashes: Hashes = np.append(cell_hashes(np.asarray(distinct)), MISSING)
        return hashes.take(np.asarray(codes))
    return cell_hashes(np.asarray(series))
