"""Kernel values, computed once with BLAS and kept up to a cap."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from p2l_sklearn._engine.ranking import Floats, Positions

Kernel = Callable[[Any, Any], Floats]

GRAM_ROWS = 7_000  # With its spare room, about 500 MB.
COLUMN_CELLS = 2**25  # 270 MB.
_CHUNK_CELLS = 2**22


class Gram:
    """The kernel among the rows of the training list.

    It is built from training rows alone, and dropped by the list's length alone, so
    a refit never depends on the other certifying rows, not even in its last bit.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._matrix: Floats | None = np.empty((0, 0))
        self._size = 0
        self._scratch = np.empty(0)

    def extend(self, X: Any) -> None:
        """Follow the training list, which has grown to X."""
        old, size = self._size, X.shape[0]
        if self._matrix is None or size > GRAM_ROWS:
            self._matrix = None
        else:
            if size > len(self._matrix):
                grown = np.zeros((size + size // 8 + 32,) * 2)
                grown[:old, :old] = self._matrix[:old, :old]
                self._matrix = grown
            step = max(1, min(_CHUNK_CELLS // size, 1024))
            for start in range(old, size, step):
                stop = min(start + step, size)
                values = self._kernel(X[start:stop], X[:stop])
                self._matrix[start:stop, :stop] = values
                self._matrix[:stop, start:stop] = values.T
        self._X, self._size = X, size

    def among(self, members: Positions) -> Floats | None:
        """Return the kernel among these rows. The next call overwrites it."""
        if self._matrix is None:
            return None
        count = len(members)
        if count**2 > len(self._scratch):  # Fresh memory costs more than the copying.
            self._scratch = np.empty(count**2 + count**2 // 4)
        among = self._scratch[: count**2].reshape(count, count)
        step = max(1, 2**15 // len(self._matrix))  # Rows that fit the CPU's cache.
        for i in range(0, count, step):
            rows = self._matrix.take(members[i : i + step], axis=0)
            rows.take(members, axis=1, out=among[i : i + step], mode="clip")
        return among

    def times(self, weights: Floats) -> Floats:
        """Multiply the kernel by weights for the rows of the list."""
        if self._matrix is not None:
            # A sparse product reads only the support vectors' rows.
            product = sparse.csr_array(weights.T) @ self._matrix[: self._size]
            return np.asarray(product)[:, : self._size].T
        return _product(self._kernel, self._X, self._X, weights, _used(weights))


class Columns:
    """The kernel between some certifying rows and the support vectors so far.

    Its cap decides only what is computed again, never what is fitted.
    """

    def __init__(self, kernel: Kernel, X: Any, capacity: int) -> None:
        self._kernel = kernel
        self._X = X
        self._capacity = capacity
        self._kept = np.empty(0, dtype=np.intp)
        self._pieces: list[tuple[Positions, Floats]] = []

    def times(self, training: Any, weights: Floats) -> Floats:
        """Multiply the kernel by weights for the rows of the training list."""
        missing = np.setdiff1d(_used(weights), self._kept, assume_unique=True)
        new, others = np.split(missing, [self._capacity - len(self._kept)])
        for members in _in_chunks(new, self._X):
            self._pieces.append((members, self._kernel(self._X, training[members])))
        self._kept = np.concatenate([self._kept, new])
        total = _product(self._kernel, self._X, training, weights, others)
        for members, values in self._pieces:
            total += values @ weights[members]
        return total


def _used(weights: Floats) -> Positions:
    return np.flatnonzero(weights.any(axis=1))


def _in_chunks(members: Positions, X: Any) -> Iterator[Positions]:
    size = max(1, _CHUNK_CELLS // X.shape[0])
    return (members[i : i + size] for i in range(0, len(members), size))


def _product(
    kernel: Kernel, X: Any, training: Any, weights: Floats, members: Positions
) -> Floats:
    total = np.zeros((X.shape[0], weights.shape[1]))
    if len(members):
        centres, weights = training[members], weights[members]
        for part in gen_batches(X.shape[0], max(1, _CHUNK_CELLS // len(members))):
            total[part] = kernel(X[part], centres) @ weights
    return total
