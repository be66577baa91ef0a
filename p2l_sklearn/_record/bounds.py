"""Risk bounds from a count of rows.

Each bound ε is the root of an equation: Ψ(ε) = 1 for the compression bounds, which
docs/theory.md gives under "The three tables", and a binomial tail for a test set.
SciPy finds each root in floats, from the closed form

    Σ_{m=k}^{M} C(m,k) ε^(k+1) (1-ε)^(m-k) = P(Binomial(M+1, ε) > k),

and the root then moves outward until mpmath confirms that it is on the safe side.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache, partial
from numbers import Integral, Real

from scipy.optimize import brentq
from scipy.special import betainc, betaincc, betainccinv, betaln

from p2l_sklearn._record.exact import cdf_is_below, psi_exceeds_one

_TINY = 1e-300
_ALMOST_ONE = math.nextafter(1.0, 0.0)


def risk_bound(k: int, n: int, delta: float, *, bound: str = "two-sided") -> float:
    """Bound the risk of a model whose compression set holds k of n rows.

    Parameters
    ----------
    k : int
        The size of the compression set.
    n : int
        The number of certifying rows.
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
        raise ValueError(
            f"bound={bound!r} can't be computed from k and n alone. "
            "Use 'two-sided' or 'one-sided'."
        )
    return _upper_root(*_checked(k, n, delta), bound == "two-sided")


def change_of_compression_bounds(k: int, n: int, delta: float) -> tuple[float, float]:
    """Bound, on both sides, the chance that a new row changes the compression set.

    This is the paper's Theorem A.4. Only the upper end also bounds the risk.

    Parameters
    ----------
    k : int
        The size of the compression set.
    n : int
        The number of certifying rows.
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
    k : int
        The number of test rows that failed.
    n : int
        The number of test rows.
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
    size = bisect_left(range(n), True, key=lambda k: _cdf(k, n, target) > delta)
    while size and holdout_bound(size - 1, n, delta) > target:
        size -= 1
    return size


def rows_needed(target: float, delta: float) -> int:
    """Return the fewest certifying rows that can certify the target."""
    n = max(1, math.floor(min(math.log(delta) / math.log1p(-target), 1e300)))
    return n if n > 10**12 or target_size(target, n, delta) else n + 1


def share_of(delta: float, n_candidates: int) -> float:
    """Split delta evenly among the candidates of a search, rounding down."""
    return delta if n_candidates == 1 else math.nextafter(delta / n_candidates, 0.0)


def _checked(k: object, n: object, delta: object) -> tuple[int, int, float]:
    if not isinstance(n, Integral) or int(n) < 1:
        raise ValueError(f"n={n!r} must be a number of rows: an integer, 1 or more.")
    if not isinstance(k, Integral) or not 0 <= int(k) <= int(n):
        raise ValueError(f"k={k!r} must be an integer from 0 to n={n}.")
    if not isinstance(delta, Real) or not 0 < float(delta) < 1:
        raise ValueError(
            f"delta={delta!r} must lie strictly between 0 and 1. "
            "Use 0.05 for 95% confidence."
        )
    return int(k), int(n), float(delta)


@lru_cache(maxsize=4096)
def _upper_root(k: int, n: int, delta: float, two_sided: bool) -> float:
    log_psi = partial(_log_psi, k, n, delta, two_sided=two_sided)
    if k == n or log_psi(_ALMOST_ONE) <= 0:
        return 1.0
    root = _solve(log_psi, max(k / n, 1e-20 / n), _ALMOST_ONE)
    return _confirm(root, 1, partial(psi_exceeds_one, k, n, delta, two_sided=two_sided))


def _lower_root(k: int, n: int, delta: float) -> float:
    log_psi = partial(_log_psi, k, n, delta, two_sided=True)
    if k == 0 or log_psi(1e-20 / n) <= 0:
        return 0.0
    root = _solve(log_psi, 1e-20 / n, min(k / n, _ALMOST_ONE))
    return _confirm(root, -1, partial(psi_exceeds_one, k, n, delta, two_sided=True))


@lru_cache(maxsize=4096)
def _binomial_root(k: int, n: int, delta: float) -> float:
    if k == n:
        return 1.0
    root = float(betainccinv(k + 1, n - k, delta))
    return _confirm(root, 1, partial(cdf_is_below, k, n, delta))


def _solve(function: Callable[[float], float], low: float, high: float) -> float:
    return float(brentq(function, low, high, xtol=_TINY, rtol=1e-15, maxiter=500))


def _confirm(root: float, outward: int, is_safe: Callable[[float], bool]) -> float:
    """Step outward from a float root until the exact check passes."""
    step = 1e-12 * min(root, 1 - root) + math.ulp(root)
    while 0 < (eps := root + outward * step) < 1:
        if is_safe(eps):
            return eps
        step *= 8
    return 1.0 if outward > 0 else 0.0


def _log_psi(k: int, n: int, delta: float, eps: float, two_sided: bool) -> float:
    log_total = _log_sf(k, n, eps)
    if two_sided:
        log_far = _log_sf(k, 4 * n + 1, eps)
        near = math.exp(_log_sf(k, n + 1, eps) - log_far)
        log_total = log_far + math.log(
            math.exp(log_total - log_far) / 2 + (1 - near) / 6
        )
    return math.log(delta) + log_total - math.log(n * eps) - _log_pmf(k, n, eps)


def _log_pmf(k: int, n: int, p: float) -> float:
    log_ways = -math.log(n + 1) - float(betaln(k + 1, n - k + 1))
    return log_ways + k * math.log(p) + (n - k) * math.log1p(-p)


def _log_sf(k: int, n: int, p: float) -> float:
    """Return log P(Binomial(n, p) > k)."""
    if k >= n:
        return -math.inf
    tail = float(betainc(k + 1, n - k, p))
    # Where the tail underflows, its first term is all that the search needs.
    return math.log(tail) if tail > _TINY else _log_pmf(k + 1, n, p)


def _cdf(k: int, n: int, p: float) -> float:
    return float(betaincc(k + 1, n - k, p))
