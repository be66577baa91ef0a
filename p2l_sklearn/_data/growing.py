"""Keeping a training list's rows from one round to the next."""

from collections.abc import Callable
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import indexable, stack, take


class GrowingRows:
    """Rows that are only ever added to."""

    def __init__(self) -> None:
        self.size = 0
        self._store: Any = None

    @property
    def rows(self) -> Any:
        """All the rows so far."""
        is_array = isinstance(self._store, np.ndarray)
        return self._store[: self.size] if is_array else self._store

    def extend(self, new: Any, size: int) -> Any:
        """Add rows, which bring the count to ``size``, and return all of them.

        A first array may be longer than ``size``, and the rest is then spare room.
        """
        new = indexable(new)
        if not self.size:
            self._store = new
        elif not isinstance(self._store, np.ndarray):
            self._store = stack(self._store, new)
        else:
            dtype = np.result_type(self._store, new)
            if size > len(self._store) or dtype != self._store.dtype:
                # Spare room saves copying the whole list in every round.
                grown = np.empty((size + size // 8, *self._store.shape[1:]), dtype)
                grown[: self.size] = self.rows
                self._store = grown
            self._store[self.size : size] = new
        self.size = size
        return self.rows


class Converted(GrowingRows):
    """A growing list seen through a fixed function, which meets each row once."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        super().__init__()
        self.convert = convert

    def of(self, X: Any, size: int) -> Any:
        """Return the list's ``size`` rows, converted."""
        if size <= self.size:
            return self.rows
        new = self.convert(take(X, np.arange(self.size, size)) if self.size else X)
        return X if new is X else self.extend(new, size)
