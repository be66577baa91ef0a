"""Taking rows from whatever container the user gave."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing  # Documented, despite its name.

from p2l_sklearn._engine.ranking import Floats, Positions

_CHUNK_CELLS = 2**21
_CHUNK_ROWS = 2**14


def indexable(X: Any) -> Any:
    """Return X, or the nearest form of it whose rows can be taken."""
    if sparse.issparse(X):  # First, as a DOK matrix is a Mapping too.
        return X if X.format in ("csr", "csc") else X.tocsr()
    if isinstance(X, Mapping):
        return {key: indexable(column) for key, column in X.items()}
    if not hasattr(X, "__getitem__") and hasattr(X, "__array__"):
        return np.asarray(X)
    if isinstance(X, Iterator):
        return list(X)
    return X


def n_rows(X: Any) -> int | None:
    """Count the rows of X. Return None if it is not made of rows."""
    if isinstance(X, Mapping):
        counts = {n_rows(column) for column in X.values()}
        return counts.pop() if len(counts) == 1 else None
    if hasattr(X, "shape"):
        return int(X.shape[0]) if len(X.shape) else None
    return len(X) if hasattr(X, "__len__") and not isinstance(X, str | bytes) else None


def take(X: Any, positions: Positions) -> Any:
    """Copy the rows at these positions, in X's own kind of container."""
    if isinstance(X, Mapping):
        return {key: take(column, positions) for key, column in X.items()}
    if isinstance(X, np.ndarray) and X.flags.c_contiguous:
        return X.take(positions, axis=0)  # Twice as fast as indexing.
    if library(X) == "torch":
        return X[positions]
    return _safe_indexing(X, positions)


def is_frame(X: Any) -> bool:
    """Tell whether X is a DataFrame of pandas or polars."""
    return library(X) in ("pandas", "polars") and len(X.shape) == 2


def has_columns(X: Any) -> bool:
    """Tell whether X has a second dimension, which scikit-learn can check."""
    return len(getattr(X, "shape", ())) > 1


def columns(frame: Any) -> Iterator[NDArray[Any]]:
    """Yield a pandas or polars frame's columns as arrays."""
    return (np.asarray(_safe_indexing(frame, j, axis=1)) for j in range(frame.shape[1]))


def is_missing(value: Any) -> bool:
    """Tell whether one entry is None, NaN, an infinity, or one of pandas' blanks."""
    if isinstance(value, float | np.floating):
        return not np.isfinite(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def plain_label(label: Any) -> Any:
    """Return a label as JSON can hold it."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float | None) else str(label)


def repeats(weights: Floats) -> Positions:
    """List each row about as often as it weighs. Rounding errors carry to the next."""
    totals = np.floor(np.cumsum(weights) + 0.5).astype(np.intp)
    return np.repeat(np.arange(len(weights)), np.diff(totals, prepend=0))


def stack(top: Any, bottom: Any) -> Any:
    """Join two outputs of one transformer."""
    if isinstance(top, Mapping):
        return {key: stack(top[key], bottom[key]) for key in top}
    if sparse.issparse(top):
        return sparse.vstack([top, bottom], format="csr")
    if library(top) in ("pandas", "polars", "torch"):
        return sys.modules[library(top)].concat([top, bottom])
    if isinstance(top, list | tuple):
        return [*top, *bottom]
    return np.concatenate([top, bottom])


def library(thing: object) -> str:
    """Name the package that a thing comes from, without importing any."""
    return type(thing).__module__.partition(".")[0]


def chunks(X: Any, positions: Positions) -> Iterator[Positions]:
    """Split positions so that each part of X has a bounded size."""
    shape = () if sparse.issparse(X) else getattr(X, "shape", ())
    width = max(1, int(np.prod(shape[1:])))
    size = int(np.clip(_CHUNK_CELLS // width, 1, _CHUNK_ROWS))
    return (positions[i : i + size] for i in range(0, len(positions), size))
