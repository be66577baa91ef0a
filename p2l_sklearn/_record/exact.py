"""The bounds' equations at high precision, to confirm roots found in floats."""

from typing import Any

import mpmath

# A context of our own, so that the user's mpmath precision is left alone.
_mp = mpmath.MPContext()
_mp.dps = 60

_BITS = 300
_NEGLIGIBLE_BITS = _BITS - 117  # A term below 1e-35 of the first ends a sum.
# The sums drop negligible terms, so one side must exceed the other by this factor.
_CLEARLY = 1 + _mp.mpf("1e-25")


def psi_exceeds_one(k: int, n: int, delta: float, eps: float, two_sided: bool) -> bool:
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


def cdf_is_below(k: int, n: int, delta: float, eps: float) -> bool:
    """Tell whether P(Binomial(n, eps) <= k) < delta."""
    return bool(_tails(k, n, _mp.mpf(eps))[0] * _CLEARLY < delta)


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
