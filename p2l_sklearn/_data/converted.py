"""A source of rows that are converted once and kept for all rounds."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._core.loop import Positions
from p2l_sklearn._data.rows import indexable, stack, take, where_possible
from p2l_sklearn._data.table import Block, Source

Params = dict[str, Any]


class Converted:
    """Another source's rows, seen through a fixed function of X."""

    def __init__(
        self,
        source: Source,
        convert: Callable[[Any], Any] = lambda X: X,
        route: Callable[[Params], Params] = lambda params: params,
    ) -> None:
        self._source = source
        self._convert = convert
        self._route = route
        self._store: Any = None
        self._size = 0

    def features(self, rows: Positions, start: int = 0) -> Any:
        """Return X for ``rows[start:]``, converting only the rows that are new."""
        if len(rows) > self._size:
            new = self._convert(self._source.features(rows, self._size))
            self.append(new, len(rows) - self._size)
        if isinstance(self._store, np.ndarray):
            return self._store[start : self._size]
        return take(self._store, np.arange(start, self._size)) if start else self._store

    def append(self, X: Any, count: int) -> None:
        """Extend the training list by rows that are converted already."""
        X, size = indexable(X), self._size + count
        if self._store is None:
            self._store = X
        elif not isinstance(self._store, np.ndarray):
            self._store = stack(self._store, X)
        else:
            dtype = np.result_type(self._store, X)
            if size > len(self._store) or dtype != self._store.dtype:
                # Spare room saves copying the whole list in every round.
                grown = np.empty((size + size // 8, *self._store.shape[1:]), dtype)
                grown[: self._size] = self._store[: self._size]
                self._store = grown
            self._store[self._size : size] = X
        self._size = size

    def targets(self, rows: Positions) -> tuple[NDArray[Any], Params]:
        """Return y and the fit parameters for these rows."""
        y, params = self._source.targets(rows)
        return y, self._route(params)

    def blocks(self) -> list[Block]:
        """Return the certifying rows, less those that can't be converted."""
        return self._blocks

    @cached_property
    def _blocks(self) -> list[Block]:
        return list(
            apply_to_blocks(self._source, lambda X: indexable(self._convert(X)))
        )


def apply_to_blocks(source: Source, function: Callable[[Any], Any]) -> Iterator[Block]:
    """Apply a function to the certifying rows' X, dropping the rows that raise."""
    for block in source.blocks():

        def apply(part: Positions, block: Block = block) -> Any:
            whole = len(part) == len(block.positions)
            return function(block.X if whole else take(block.X, part))

        for part, result in where_possible(apply, [np.arange(len(block.positions))]):
            yield Block(block.positions[part], result)
