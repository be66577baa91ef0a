"""Running totals of a claim's row parts, in a size that does not grow with the rows."""

import numpy as np

from p2l_sklearn._loop.split import Positions
from p2l_sklearn.bounds import Floats

N_CHECKPOINTS = 32


def no_totals() -> Floats:
    """Return the bad and the good total at each checkpoint, before any row."""
    return np.zeros((N_CHECKPOINTS, 2))


def checkpoints(n_rows: int) -> Positions:
    """Return evenly spaced counts of rows, of which the last are cut to ``n_rows``.

    The spacing doubles when needed, so each earlier count was a checkpoint before.
    """
    spacing = 1 << (max(n_rows - 1, 0) // N_CHECKPOINTS).bit_length()
    return np.minimum(spacing * np.arange(1, N_CHECKPOINTS + 1), n_rows)


def extended(totals: Floats, n_rows: int, bad: Floats, good: Floats) -> Floats:
    """Return the totals of ``n_rows`` rows, and then of these."""
    running = np.cumsum(np.vstack([totals[-1], np.column_stack([bad, good])]), axis=0)
    old, new = checkpoints(n_rows), checkpoints(n_rows + len(bad))
    earlier = totals[old.searchsorted(new[new < n_rows])]
    return np.vstack([earlier, running[new[new >= n_rows] - n_rows]])
