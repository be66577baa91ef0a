"""Risk bounds from a count of rows.

Of n *certifying rows*, which were kept out of pretraining, k are *picks*: the model was
trained on them, or they count against it. A *table* bounds the *risk*, the chance that
a new row fails, for each possible k. docs/theory.md has the equations and the proofs.

SciPy finds each bound as a root in floats, from the closed form

    Σ_{m=k}^{M} C(m,k) ε^(k+1) (1-ε)^(m-k) = P(Binomial(M+1, ε) > k),

and the root then moves outward until mpmath confirms that it is on the safe side.

A stored certificate is checked by recomputing its bound, so the constants here are
part of the certificate's format.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from numbers import Integral, Real
from typing import Any

import mpmath
import numpy as np
from scipy import special
from scipy.optimize import brentq
from scipy.stats import poisson

from p2l_sklearn._arrays import Floats

_TINY = 1e-300
_ALMOST_ONE = math.nextafter(1.0, 0.0)


def risk_bound(k: int, n: int, delta: float, *, bound: str = "two-sided") -> float:
    """Bound the risk of a model whose compression set holds k of n rows.

    Parameters
    ----------
    k, n : int
        The size of the compression set, and the number of certifying rows.
    delta : float
        The bound holds with confidence ``1 - delta``.
    bound : {"two-sided", "one-sided"}, default="two-sided"
        The Pick-to-Learn paper's Theorem 4.2, or the slightly tighter bound of
        Campi and Garatti (JMLR 2023).

    Returns
    -------
    float
        ε, rounded up.

    Examples
    --------
    >>> from p2l_sklearn import risk_bound
    >>> round(risk_bound(46, 500, 0.05), 3)
    0.139
    >>> round(risk_bound(46, 500, 0.05, bound="one-sided"), 3)
    0.135
    """
    if bound not in ("two-sided", "one-sided"):
        cause = f"bound={bound!r} can't be computed from k and n alone"
        raise ValueError(f"{cause}. Use 'two-sided' or 'one-sided'.")
    return _upper_root(*_checked(k, n, delta), bound == "two-sided")


def change_of_compression_bounds(k: int, n: int, delta: float) -> tuple[float, float]:
    """Bound, on both sides, the chance that a new row changes the compression set.

    This is the paper's Theorem A.4. Only the upper end also bounds the risk.

    Parameters
    ----------
    k, n : int
        The size of the compression set, and the number of certifying rows.
    delta : float
        Both ends hold together with confidence ``1 - delta``.

    Returns
    -------
    lower, upper : float
        Rounded outward.

    Examples
    --------
    >>> from p2l_sklearn import change_of_compression_bounds
    >>> [round(end, 3) for end in change_of_compression_bounds(46, 500, 0.035)]
    [0.055, 0.141]
    """
    k, n, delta = _checked(k, n, delta)
    return _lower_root(k, n, delta), _upper_root(k, n, delta, True)


def holdout_bound(k: int, n: int, delta: float = 0.05) -> float:
    """Bound the risk of a model that failed k of n test rows (Clopper-Pearson).

    It is not valid for k read off a compression set: use :func:`risk_bound`.

    Parameters
    ----------
    k, n : int
        The number of test rows that failed, and of all test rows.
    delta : float, default=0.05
        The bound holds with confidence ``1 - delta``.

    Returns
    -------
    float
        The exact binomial bound, rounded up.

    Examples
    --------
    >>> from p2l_sklearn import holdout_bound
    >>> round(holdout_bound(46, 500, 0.05), 3)
    0.116
    """
    return _binomial_root(*_checked(k, n, delta))


def target_size(target: float, n: int, delta: float) -> int:
    """Return K, the most picks that certify the target, or 0 if none does."""
    size = bisect_left(range(n), True, key=lambda k: binomial_cdf(k, n, target) > delta)
    while size and holdout_bound(size - 1, n, delta) > target:
        size -= 1
    return size


def share_of(delta: float, n_candidates: int) -> float:
    """Split delta evenly among the candidates of a search, rounding down."""
    return delta if n_candidates == 1 else math.nextafter(delta / n_candidates, 0.0)


def _checked(k: object, n: object, delta: object) -> tuple[int, int, float]:
    if not isinstance(n, Integral) or int(n) < 1:
        raise ValueError(f"n={n!r} must be a number of rows: an integer, 1 or more.")
    if not isinstance(k, Integral) or not 0 <= int(k) <= int(n):
        raise ValueError(f"k={k!r} must be an integer from 0 to n={n}.")
    if not isinstance(delta, Real) or not 0 < float(delta) < 1:
        remedy = "Use 0.05 for 95% confidence."
        raise ValueError(f"delta={delta!r} must lie strictly between 0 and 1. {remedy}")
    return int(k), int(n), float(delta)


@lru_cache(maxsize=4096)
def _upper_root(k: int, n: int, delta: float, two_sided: bool) -> float:
    log_psi = partial(_log_psi, k, n, delta, two_sided=two_sided)
    if k == n or log_psi(_ALMOST_ONE) <= 0:
        return 1.0
    root = _solve(log_psi, max(k / n, 1e-20 / n), _ALMOST_ONE)
    is_safe = partial(_psi_exceeds_one, k, n, delta, two_sided=two_sided)
    return next(filter(is_safe, _steps_outward(root, 1)), 1.0)


def _lower_root(k: int, n: int, delta: float) -> float:
    log_psi = partial(_log_psi, k, n, delta, two_sided=True)
    if k == 0 or log_psi(1e-20 / n) <= 0:
        return 0.0
    root = _solve(log_psi, 1e-20 / n, min(k / n, _ALMOST_ONE))
    is_safe = partial(_psi_exceeds_one, k, n, delta, two_sided=True)
    return next(filter(is_safe, _steps_outward(root, -1)), 0.0)


@lru_cache(maxsize=4096)
def _binomial_root(k: int, n: int, delta: float) -> float:
    if k == n:
        return 1.0
    root = float(special.betainccinv(k + 1, n - k, delta))
    for eps in _steps_outward(root, 1):
        if _tails(k, n, _mp.mpf(eps))[0] * _CLEARLY < delta:
            return eps
    return 1.0


def _solve(function: Callable[[float], float], low: float, high: float) -> float:
    return float(brentq(function, low, high, xtol=_TINY, rtol=1e-15, maxiter=500))


def _steps_outward(root: float, outward: int) -> Iterator[float]:
    """Yield values ever further from a float root, for the exact check to try."""
    step = 1e-12 * min(root, 1 - root) + math.ulp(root)
    while 0 < (eps := root + outward * step) < 1:
        yield eps
        step *= 8


def _log_psi(k: int, n: int, delta: float, eps: float, two_sided: bool) -> float:
    log_total = _log_sf(k, n, eps)
    if two_sided:
        log_far = _log_sf(k, 4 * n + 1, eps)
        near = math.exp(_log_sf(k, n + 1, eps) - log_far)
        relative = math.exp(log_total - log_far) / 2 + (1 - near) / 6
        log_total = log_far + math.log(relative)
    return math.log(delta) + log_total - math.log(n * eps) - _log_pmf(k, n, eps)


def _log_pmf(k: int, n: int, p: float) -> float:
    log_ways = -math.log(n + 1) - float(special.betaln(k + 1, n - k + 1))
    return log_ways + k * math.log(p) + (n - k) * math.log1p(-p)


def _log_sf(k: int, n: int, p: float) -> float:
    """Return log P(Binomial(n, p) > k)."""
    if k >= n:
        return -math.inf
    tail = float(special.betainc(k + 1, n - k, p))
    # Where the tail underflows, its first term is all that the search needs.
    return math.log(tail) if tail > _TINY else _log_pmf(k + 1, n, p)


def binomial_cdf(k: int, n: int, p: float) -> float:
    """Return P(Binomial(n, p) <= k)."""
    return float(special.betaincc(k + 1, n - k, p)) if k < n else 1.0


# The same equations at high precision. The context is our own, so that the user's
# mpmath precision is left alone.
_mp = mpmath.MPContext()
_mp.dps = 60
_BITS = 300
_NEGLIGIBLE_BITS = _BITS - 117  # A term below 1e-35 of the first ends a sum.
# The sums drop negligible terms, so one side must exceed the other by this factor.
_CLEARLY = 1 + _mp.mpf("1e-25")


def _psi_exceeds_one(k: int, n: int, delta: float, eps: float, two_sided: bool) -> bool:
    """Tell whether Ψ(eps) > 1, so that eps lies outside the roots of Ψ = 1."""
    p = _mp.mpf(eps)
    below, above = _tails(k, n, p)
    total = above
    if two_sided:
        last = _pmf(k, n, p) * p
        near = below - last, above + last  # The tails for n + 1 trials.
        far = _tails(k, 4 * n + 1, p)
        # Subtract the smaller pair, where no digits cancel.
        beyond = near[0] - far[0] if near[0] < 0.5 else far[1] - near[1]
        total = above / 2 + beyond / 6
    return bool(delta * total > _CLEARLY * n * p * _pmf(k, n, p))


def _pmf(k: int, n: int, p: Any) -> Any:
    log_ways = _mp.loggamma(n + 1) - _mp.loggamma(k + 1) - _mp.loggamma(n - k + 1)
    return _mp.exp(log_ways + k * _mp.log(p) + (n - k) * _mp.log1p(-p))


def _tails(k: int, n: int, p: Any) -> tuple[Any, Any]:
    """Return P(Binomial(n, p) <= k) and its complement, each to many digits."""
    if k >= n:
        return _mp.one, _mp.zero
    if k < n * p:
        below = _pmf(k, n, p) * _falling_terms(k, n, (1 - p) / p)
        return below, 1 - below
    above = _pmf(k + 1, n, p) * _falling_terms(n - k - 1, n, p / (1 - p))
    return 1 - above, above


def _falling_terms(k: int, n: int, odds: Any) -> Any:
    """Sum a binomial tail, relative to its first term, away from the mean.

    The terms fall ever faster, so about √k of them matter whatever n is.
    """
    # In fixed point, as Python's integers are ten times faster than mpmath's floats.
    scaled_odds = int(_mp.ldexp(odds, _BITS))
    total = term = 1 << _BITS
    for j in range(k, 0, -1):
        term = (term * scaled_odds * j >> _BITS) // (n - j + 1)
        total += term
        if term.bit_length() < _NEGLIGIBLE_BITS:
            break
    return _mp.ldexp(total, -_BITS)


# A fixed budget. The model is final after B picks, and the other certifying rows act as
# its test set. But the picks tell the learner a little about the sample, so the
# hold-out bound is read at a level below delta.
_BUDGET_STEPS_PER_HALVING = 64
_BUDGET_STEPS = 6 * _BUDGET_STEPS_PER_HALVING  # The closed form accepts any delta / 64.
_BUDGET_MARGIN = 1e-4  # The share of delta that is kept back for rounding errors.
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
        return float(delta * 2 ** (-step / _BUDGET_STEPS_PER_HALVING))

    def first_safe(failure: Callable[[float], float], known_safe: int) -> int:
        # Bisection ends on a step that it has found safe, or else on ``known_safe``.
        allowed = delta * (1 - _BUDGET_MARGIN)
        steps = range(known_safe)
        return bisect_left(steps, True, key=lambda s: failure(level(s)) <= allowed)

    step = first_safe(closed_form_failure, _BUDGET_STEPS)
    if budget <= _LARGEST_BUDGET and n <= _MOST_ROWS and delta >= _SMALLEST_DELTA:
        step = first_safe(partial(sliced_failure, budget, n), step)
    return level(step)


def closed_form_failure(level: float) -> float:
    """Bound the chance of a false certificate at this level, for any budget and n."""
    z = -float(special.ndtri(level))
    return level + math.exp(-z * z / 2) / 4 if z > 0 else level * (2 - level)


def sliced_failure(budget: int, n: int, level: float) -> float:
    """Bound the same chance more tightly, by summing over the explored mass s."""
    # Once s is past the table's first entry, the worst learner always wins. Before
    # that its chance grows with s, so each slice of s is charged at its upper end.
    first_entry = special.betaincinv(n - budget, budget + 1, level)
    beyond = special.betainc(n - budget + 1, budget, first_entry)
    tails = np.geomspace(1, max(beyond, level * 1e-3), _SLICES + 1)
    chances = worst_chances(budget, n, level, tails[1:])
    return float(-np.diff(tails) @ chances + tails[-1])


def worst_chances(budget: int, n: int, level: float, tails: Floats) -> Floats:
    """Bound the chance of a false certificate given s, whichever size is aimed at.

    Each s is given as the chance of a larger one, and ``tails`` must fall. Masses and
    entries of the table are held as one minus their value, which keeps their digits.
    """
    unexplored = special.betaincinv(n - budget + 1, budget, tails)

    def chance(k: Any, entry: Floats) -> Any:
        """Return the chance of at most k picks, for a model whose risk is k's entry."""
        return special.betainc(n - k, k - budget + 1, np.minimum(entry / unexplored, 1))

    cut = budget + _EXACT_SIZES
    sizes = np.arange(budget, min(cut, n))[:, None]
    entries = special.betaincinv(n - sizes, sizes + 1, level)
    worst: Floats = chance(sizes, entries).max(axis=0)
    if cut < n:
        # No size has a chance above the ceiling, and from ``cut`` on none rises with s
        # faster than that of ``cut``. So ``cut`` stands for them all, with the largest
        # entry at which it has reached the ceiling for this s or a smaller one.
        shares = special.betaincinv(n - cut, cut - budget + 1, _ceiling(level, tails))
        entries = np.minimum.accumulate(unexplored * shares)
        worst = np.maximum(worst, chance(cut, entries))
    return worst


def _ceiling(level: float, tails: Floats) -> Floats:
    """Bound the chance of every size at once, as the closed form does."""
    z, xi = -special.ndtri(level), -special.ndtri(tails)
    below = special.ndtr(-np.sqrt(z**2 - np.clip(xi, 0, z) ** 2)) if z > 0 else level
    return np.where(xi < z, below, 1.0)


# The focused table is the smaller of two: the one-sided bound at a small part of delta,
# and binomial bounds for a window of sizes around a forecast of k, calibrated to fail
# with the rest of delta.
_ELSEWHERE = 1 / 32  # The part of delta that is spread over all sizes.
_HALF_WIDTH = 3.5  # Of the window, in units of √(2 forecast + 1).
_SPREAD = 1.4  # The scale on which the levels fall off, in the same units.
_WINDOW_MARGIN = 2e-7  # Covers the rounding error of window_failure.
_WINDOW_STEPS_PER_HALVING = 32


def why_not_focused(forecast: int | None, delta: float) -> str | None:
    """Say why no focused table can be built, if none can."""
    if forecast is None:
        return "the pretraining rows gave no forecast"
    if delta < 1e-5:
        return "delta is too small to calibrate a focused table"
    if forecast > 50_000:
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
    before, after = n * window, n * (1 - window)  # The arrivals expected on each side.
    mass, early = poisson.pmf(sizes, before[0]), np.arange(first)
    failure = np.dot(poisson.pmf(early, before[0]), poisson.pmf(n - early, after[0]))
    rates = n * np.diff(window, append=window[-1])[:, None]
    counts = np.arange(int(rates.max() + 12 * np.sqrt(rates.max()) + 25))
    log_arrivals = special.xlogy(counts, rates) - rates - special.gammaln(counts + 1)
    rest = poisson.pmf(n - sizes, after)
    for step, completion in zip(np.exp(log_arrivals), rest, strict=True):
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
    allowed = delta * (1 - _ELSEWHERE) - _WINDOW_MARGIN

    def window(step: int) -> Floats:
        levels = allowed * 2 ** (-step / _WINDOW_STEPS_PER_HALVING) * shape
        bounds: Floats = special.betainccinv(sizes + 1, n - sizes, levels)
        # The risk that a larger size certifies holds for a smaller one too.
        return np.minimum.accumulate(bounds[::-1])[::-1]

    # A fixed grid of levels gives the same table on every machine. The last level
    # passes by the union bound alone.
    steps = range(math.ceil(_WINDOW_STEPS_PER_HALVING * math.log2(len(sizes))) + 2)
    failure = partial(window_failure, first=first, n=n)
    step = bisect_left(steps, True, key=lambda s: failure(window(s)) <= allowed)
    return first, window(step)


# Each table takes k, n, delta and its own setting: the forecast, the budget B or None.
TABLES: dict[str, Callable[[int, int, float, Any], float]] = {
    "two-sided": lambda k, n, delta, _: risk_bound(k, n, delta),
    "one-sided": lambda k, n, delta, _: risk_bound(k, n, delta, bound="one-sided"),
    "focused": focused_bound,
    "budget": lambda k, n, delta, B: holdout_bound(k, n, budget_level(B, n, delta)),
    "binomial": lambda k, n, delta, _: holdout_bound(k, n, delta),
}
