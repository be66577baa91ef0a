"""Applying a function to many rows, in batches, where some rows may make it raise."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.rows import chunks
from p2l_sklearn._engine.ranking import Positions
from p2l_sklearn._errors import Attempt

T = TypeVar("T")
OnError = Callable[[int, Exception], None]


def map_rows(
    function: Callable[[Positions], Any],
    X: Any,
    rows: Positions,
    fill: Any,
    on_error: OnError = lambda *_: None,
) -> NDArray[Any]:
    """Return the function's value for each of these rows of X, or ``fill``.

    The function is given positions in X, in batches of a bounded size.
    """
    return reassemble(
        skip_failing_rows(function, chunks(X, rows), on_error), rows, fill
    )


def skip_failing_rows(
    function: Callable[[Positions], T],
    batches: Iterable[Positions],
    on_error: OnError = lambda *_: None,
) -> Iterator[tuple[Positions, T]]:
    """Yield batches and their results, without the rows that raise when alone.

    A batch that raises is halved until those rows are found. So what happens to a
    row never depends on the others in its batch, which the guarantee needs.
    """
    for batch in batches:
        with Attempt() as attempt:
            result = function(batch)
        if attempt.error is None:
            yield batch, result
        elif len(batch) > 1:
            yield from skip_failing_rows(function, np.array_split(batch, 2), on_error)
        elif len(batch):
            on_error(int(batch[0]), attempt.error)


def reassemble(
    parts: Iterable[tuple[Positions, Any]], rows: Positions, fill: Any
) -> NDArray[Any]:
    """Put batches' values in the order of ``rows``. A row without one gets ``fill``.

    The result has the type of ``fill``, so None gives an array of objects.
    """
    parts = list(parts)
    size = 1 + max(int(p.max(initial=0)) for p in (rows, *(p for p, _ in parts)))
    shape_of_one = np.shape(parts[0][1])[1:] if parts else ()
    by_position = np.full((size, *shape_of_one), fill)
    for positions, values in parts:
        by_position[positions] = values
    return by_position.take(rows, axis=0)
