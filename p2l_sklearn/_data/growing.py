"""Converting a training list that grows, without converting any row twice."""

from collections.abc import Callable
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import indexable, stack, take


class ConvertedRows:
    """Keeps a fixed function's output for the rows that it has met so far."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert
        self._rows: Any = None
        self._size = 0

    def of(self, X: Any, size: int) -> Any:
        """Return the ``size`` rows of X converted. X extends the last one given."""
        if size > self._size:
            new = take(X, np.arange(self._size, size)) if self._size else X
            converted = self._convert(new)
            if converted is X:  # There is nothing to convert, so nothing to keep.
                return X
            self.append(converted, size)
        return self._rows

    def append(self, converted: Any, size: int) -> None:
        """Keep more converted rows, which bring the count to ``size``."""
        converted = indexable(converted)
        self._rows = stack(self._rows, converted) if self._size else converted
        self._size = size
