"""An upper bound on E[bad] / (E[bad] + E[good]), with each pick counted at its worst.

Each row has a bad part in [0, 1] and a good part of at least 0. At the true odds
E[bad] / E[good], the wealth below has a mean of at most 1, whatever the learner does.
It grows with the odds, so all odds at which it reaches 1 / delta are ruled out.
docs/theory.md has the proof, under "The bet".

A stored report is checked by recomputing its bounds, so the stakes are part of its
format.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq

# Each outcome is a bad part, a good part, and how many rows have that pair.
Outcomes = tuple[tuple[float, float, float], ...]

# Fixed before any row is seen. Small stakes suit many rows, and large ones few errors.
_STAKES = np.sin(np.pi / 2 * (np.arange(100) + 0.5) / 100) ** 2
_ALMOST_ONE = 1 - 1e-9
_ROOT_ERROR = 1e-11  # Ten times the solver's tolerance.


@lru_cache(maxsize=256)
def betting_bound(outcomes: Outcomes, delta: float) -> float:
    """Return the bound, rounded up. It is 1 where no row has a good part."""
    bad, good, counts = np.array(outcomes, dtype=float).reshape(-1, 3).T

    def excess(share: float) -> float:
        """Return the log of the wealth over 1 / delta."""
        gains = np.outer(_STAKES, share / (1 - share) * good - bad)
        logs = np.log1p(gains) @ counts
        top = logs.max()
        return float(top + math.log(np.exp(logs - top).mean()) + math.log(delta))

    if excess(_ALMOST_ONE) <= 0:
        return 1.0
    return min(1.0, float(brentq(excess, 0, _ALMOST_ONE, xtol=1e-12)) + _ROOT_ERROR)
