"""The level at which the hold-out bound holds after a fixed budget of picks.

The model is final after B picks, and the other certifying rows act as its test set.
But the picks tell the learner a little about the sample, so the hold-out bound must
be read at a level below delta. This module finds that level from two upper bounds on
the chance of a false certificate. docs/theory.md proves both, under "A fixed budget".

A stored certificate is checked by recomputing its bound, so the constants here are
part of the certificate's format.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, betaincinv, ndtr, ndtri

Floats = NDArray[np.float64]

_STEPS_PER_HALVING = 64
_STEPS = 6 * _STEPS_PER_HALVING  # The closed form accepts delta / 64 for any delta.
_MARGIN = 1e-4  # The share of delta that is kept back for rounding errors.
_EXACT_SIZES = 48
_SLICES = 160
# With a larger budget the closed form is as good. With more rows, or a smaller delta,
# rounding errors in the sliced sum could outgrow the margin.
_LARGEST_BUDGET, _MOST_ROWS, _SMALLEST_DELTA = 500, 10**9, 1e-100


@lru_cache(maxsize=256)
def budget_level(budget: int, n: int, delta: float) -> float:
    """Return the level to pass to ``holdout_bound`` for confidence 1 - delta."""
    if budget == 0:
        return delta

    def level(step: int) -> float:  # A fixed grid gives the same level on any machine.
        return float(delta * 2 ** (-step / _STEPS_PER_HALVING))

    def first_safe(failure: Callable[[float], float], known_safe: int) -> int:
        # Bisection ends on a step that it has found safe, or else on ``known_safe``.
        allowed = delta * (1 - _MARGIN)
        steps = range(known_safe)
        return bisect_left(steps, True, key=lambda s: failure(level(s)) <= allowed)

    step = first_safe(closed_form_failure, _STEPS)
    if budget <= _LARGEST_BUDGET and n <= _MOST_ROWS and delta >= _SMALLEST_DELTA:
        step = first_safe(partial(sliced_failure, budget, n), step)
    return level(step)


def closed_form_failure(level: float) -> float:
    """Bound the chance of a false certificate at this level, for any budget and n."""
    z = -float(ndtri(level))
    return level + math.exp(-z * z / 2) / 4 if z > 0 else level * (2 - level)


def sliced_failure(budget: int, n: int, level: float) -> float:
    """Bound the same chance more tightly, by summing over the explored mass s."""
    # Once s is past the table's first entry, the worst learner always wins. Before
    # that its chance grows with s, so each slice of s is charged at its upper end.
    first_entry = betaincinv(n - budget, budget + 1, level)
    beyond = betainc(n - budget + 1, budget, first_entry)
    tails = np.geomspace(1, max(beyond, level * 1e-3), _SLICES + 1)
    return float(
        -np.diff(tails) @ worst_chances(budget, n, level, tails[1:]) + tails[-1]
    )


def worst_chances(budget: int, n: int, level: float, tails: Floats) -> Floats:
    """Bound the chance of a false certificate given s, whichever size is aimed at.

    Each s is given as the chance of a larger one, and ``tails`` must fall. Masses and
    entries of the table are held as one minus their value, which keeps their digits.
    """
    unexplored = betaincinv(n - budget + 1, budget, tails)
    cut = budget + _EXACT_SIZES
    sizes = np.arange(budget, min(cut, n))[:, None]
    entries = betaincinv(n - sizes, sizes + 1, level)
    chances = _chances(budget, n, sizes, entries, unexplored).max(axis=0)
    if cut < n:
        # No size has a chance above the ceiling, and from ``cut`` on none rises with s
        # faster than that of ``cut``. So ``cut`` stands for them all, with the largest
        # entry at which it has reached the ceiling for this s or a smaller one.
        shares = betaincinv(n - cut, cut - budget + 1, _ceiling(level, tails))
        entries = np.minimum.accumulate(unexplored * shares)
        chances = np.maximum(chances, _chances(budget, n, cut, entries, unexplored))
    return np.asarray(chances)


def _chances(
    budget: int, n: int, k: int | NDArray[np.int_], entry: Floats, unexplored: Floats
) -> Floats:
    """Return the chance of at most k picks, for a model whose risk is k's entry."""
    return np.asarray(betainc(n - k, k - budget + 1, np.minimum(entry / unexplored, 1)))


def _ceiling(level: float, tails: Floats) -> Floats:
    """Bound the chance of every size at once, as the closed form does."""
    z, xi = -ndtri(level), -ndtri(tails)
    below = ndtr(-np.sqrt(z**2 - np.clip(xi, 0, z) ** 2)) if z > 0 else level
    return np.where(xi < z, below, 1.0)
