"""The focused bound, which is tightest where the number of picks is near a forecast.

A table gives a risk bound for each possible number of picks, or size. This one is the
smaller of two: the one-sided bound at a small part of delta, and binomial bounds for
a window of sizes around the forecast, calibrated to fail with the rest of delta.

A stored certificate is checked by recomputing its bound, so the constants here
are part of the certificate's format.
"""

import math
from bisect import bisect_left
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainccinv, gammaln, xlogy
from scipy.stats import poisson

from p2l_sklearn._record.bounds import risk_bound

Floats = NDArray[np.float64]

_ELSEWHERE = 1 / 32  # The part of delta that is spread over all sizes.
_HALF_WIDTH = 3.5  # Of the window, in units of √(2 forecast + 1).
_SPREAD = 1.4  # The scale on which the levels fall off, in the same units.
_MARGIN = 2e-7  # Covers the rounding error of window_failure.
_SMALLEST_DELTA = 1e-5
_LARGEST_FORECAST = 50_000
_STEPS_PER_HALVING = 32


def obstacle(forecast: int | None, delta: float) -> str | None:
    """Say why no focused table can be built, if none can."""
    if forecast is None:
        return "the pretraining rows gave no forecast"
    if delta < _SMALLEST_DELTA:
        return "delta is too small to calibrate a focused table"
    if forecast > _LARGEST_FORECAST:
        return "there are too many rows to calibrate a focused table quickly"
    return None


def focused_bound(k: int, n: int, delta: float, forecast: int) -> float:
    """Return entry k of the focused table. It never falls as k grows."""
    elsewhere = risk_bound(k, n, delta * _ELSEWHERE, bound="one-sided")
    first, window = _calibrated_window(n, delta, forecast)
    if k >= first + len(window):
        return elsewhere
    return min(elsewhere, float(window[max(k - first, 0)]))


def window_failure(window: Floats, first: int, n: int) -> float:
    """Return the chance that U_(k+1) > window[k - first] for some k in the window.

    U_(j) is the j-th smallest of n uniform draws, and the window must not fall.
    This is the worst failure probability of these bounds over all learners.
    """
    # Follow a Poisson process of rate n, then condition on n arrivals in all.
    # At size k, mass[i] is the chance of no crossing yet and k + i arrivals.
    # Paths with more arrivals than the window's last size can never cross it.
    sizes = first + np.arange(len(window))
    mass = poisson.pmf(sizes, n * window[0])
    early = np.arange(first)
    failure = np.dot(
        poisson.pmf(early, n * window[0]), poisson.pmf(n - early, n * (1 - window[0]))
    )
    rates = n * np.diff(window, append=window[-1])[:, None]
    counts = np.arange(int(rates.max() + 12 * np.sqrt(rates.max()) + 25))
    arrivals = np.exp(xlogy(counts, rates) - rates - gammaln(counts + 1))
    rest = poisson.pmf(n - sizes, n * (1 - window))
    for step, completion in zip(arrivals, rest, strict=True):
        failure += mass[0] * completion
        mass[0] = 0  # These paths have crossed.
        mass = np.convolve(mass, step)[1 : len(mass)]
    return float(failure / poisson.pmf(n, n))


@lru_cache(maxsize=256)
def _calibrated_window(n: int, delta: float, forecast: int) -> tuple[int, Floats]:
    centre = min(forecast, n - 1)
    unit = math.sqrt(2 * centre + 1)
    half_width = math.ceil(_HALF_WIDTH * unit)
    sizes = np.arange(max(centre - half_width, 0), min(centre + half_width + 1, n))
    first = int(sizes[0])
    shape = (1 + ((sizes - centre) / (_SPREAD * unit)) ** 2 / 3) ** -2
    allowed = delta * (1 - _ELSEWHERE) - _MARGIN

    def window(step: int) -> Floats:
        levels = allowed * 2 ** (-step / _STEPS_PER_HALVING) * shape
        bounds: Floats = betainccinv(sizes + 1, n - sizes, levels)
        # The risk that a larger size certifies holds for a smaller one too.
        return np.minimum.accumulate(bounds[::-1])[::-1]

    # A fixed grid of levels gives the same table on every machine. The last level
    # passes by the union bound alone.
    steps = range(math.ceil(_STEPS_PER_HALVING * math.log2(len(sizes))) + 2)
    step = bisect_left(
        steps, True, key=lambda s: window_failure(window(s), first, n) <= allowed
    )
    return first, window(step)
