"""The bet against a bound, which may be read after every row.

While a bound holds, the wealth is a supermartingale that starts at 1. So by Ville's
inequality, the chance that it ever reaches 1 / alpha is at most alpha. A little of it
is put in play at each row, so that a long good spell does not hide a later change.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtbsv

from p2l_sklearn._loop.split import Positions
from p2l_sklearn.bounds import Floats

STAKES = np.sin(np.pi / 2 * (np.arange(20) + 0.5) / 20) ** 2
_PATIENCE = 200  # Half of the wealth is in play after this many rows.
_ROWS_AT_ONCE = 2**14


class Wealth(NamedTuple):
    """The state of the bet on one claim. It stands still once it has won."""

    in_play: tuple[float, ...] = (0.0,) * len(STAKES)  # At each stake.
    n_rows: int = 0  # Up to the last row that had a bad or a good part.
    has_won: bool = False

    def after(
        self, first_row: int, bad: Floats, good: Floats, share: float, goal: float
    ) -> "Wealth":
        """Bet on more rows that E[bad] / E[bad + good] is above this share."""
        wealth, places = self, np.flatnonzero(bad + good)
        for start in range(0, len(places), _ROWS_AT_ONCE):
            if wealth.has_won:
                break
            part = places[start : start + _ROWS_AT_ONCE]
            excess = bad[part] * ((1 - share) / share) - good[part]
            wealth = _bet(wealth, first_row + part + 1, excess, goal)
        return wealth


def _bet(wealth: Wealth, counts: Positions, excess: Floats, goal: float) -> Wealth:
    """Take the rows that make the count of all rows reach each of ``counts``."""
    reserve = _PATIENCE / (_PATIENCE + np.append(wealth.n_rows, counts))
    added = -np.diff(reserve)
    # Past the goal the wealth may overflow, and is not read.
    with np.errstate(over="ignore", invalid="ignore"):
        paths = [
            _compound(start, added, 1 + stake * excess)
            for start, stake in zip(wealth.in_play, STAKES, strict=True)
        ]
        has_won = sum(paths) / len(STAKES) + reserve[1:] >= goal
    last = has_won.argmax() if has_won.any() else -1
    in_play = tuple(float(path[last]) for path in paths)
    return Wealth(in_play, int(counts[last]), bool(has_won[last]))


def _compound(start: float, added: Floats, gains: Floats) -> Floats:
    """Return x, where x[i] = (x[i - 1] + added[i]) * gains[i].

    BLAS runs this as a bidiagonal system, row after row. So no digit depends on
    where a batch ends.
    """
    bands = np.zeros((2, len(gains) + 1), order="F")
    bands[1, :-1] = -gains
    path: Floats = dtbsv(1, bands, np.append(start, added * gains), lower=1, diag=1)
    return path[1:]
