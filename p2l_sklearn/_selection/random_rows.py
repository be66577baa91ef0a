"""Made-up outliers, by which a search compares detectors that have seen no real one.

They only choose among candidates whose certificates all hold together.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from p2l_sklearn._data.rows import columns, is_frame, library, take
from p2l_sklearn._engine.ranking import Positions

N_ROWS = 2000


def random_rows(X: Any, rows: Positions) -> Any:
    """Draw each column on its own, from its values in these rows of X."""
    generator = np.random.default_rng(0)
    sample = take(X, generator.choice(rows, N_ROWS))
    if sparse.issparse(sample):
        cells = sample.tocoo()
        cells.row = generator.integers(N_ROWS, size=cells.nnz, dtype=cells.row.dtype)
        return cells.tocsr()
    if is_frame(sample):
        drawn = [_draw(column, generator) for column in columns(sample)]
        named = dict(zip(sample.columns, drawn, strict=True))
        return sys.modules[library(sample)].DataFrame(named)
    array = np.asarray(sample)
    if array.ndim < 2:
        raise ValueError(
            "P2LSearch compares outlier detectors on rows that it draws column by "
            f"column, but X is a {type(X).__name__} without columns. Pass an array or "
            "a DataFrame, or choose the detector on rows that you then mark as seen."
        )
    drawn = [_draw(column, generator) for column in array.reshape(N_ROWS, -1).T]
    return np.column_stack(drawn).reshape(array.shape)


def _draw(column: NDArray[Any], generator: np.random.Generator) -> NDArray[Any]:
    """Shuffle a column, and spread half of its numbers evenly over their range.

    Shuffling breaks the ties between columns. The even half shows how much empty
    space a detector accepts, where there are no such ties.
    """
    drawn = generator.permutation(column)
    if drawn.dtype.kind in "iuf" and len(finite := drawn[np.isfinite(drawn)]):
        drawn[::2] = generator.uniform(finite.min(), finite.max(), len(drawn[::2]))
    return drawn
