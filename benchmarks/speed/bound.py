"""One uncached bound, against solving the literal sums in floats."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, logsumexp

from benchmarks.report import timed
from p2l_sklearn import risk_bound


def literal_bound(k: int, n: int, delta: float) -> float:
    """Solve the paper's Ψ = 1 by summing its 4n terms."""
    m = np.delete(np.arange(k, 4 * n + 1), n - k)
    log_ways = gammaln(m + 1) - gammaln(m - k + 1) - gammaln(n + 1) + gammaln(n - k + 1)
    log_terms = log_ways + np.log(np.where(m < n, delta / (2 * n), delta / (6 * n)))
    return brentq(lambda e: logsumexp(log_terms + (m - n) * np.log1p(-e)), k / n, 0.999)


def compare(k: int, n: int, repeats: int) -> dict[str, float]:
    """Return median times. Each repeat has its own delta, so none is cached."""
    ours, literal = [], []
    for delta in 0.05 + 1e-6 * np.arange(repeats):
        ours.append(timed(lambda delta=delta: risk_bound(k, n, delta)))
        literal.append(timed(lambda delta=delta: literal_bound(k, n, delta)))
    np.testing.assert_allclose(ours[-1][1], literal[-1][1], rtol=1e-6)
    fast, slow = (float(np.median([t for t, _ in runs])) for runs in (ours, literal))
    return {
        "k": k,
        "risk_bound, ms": 1e3 * fast,
        "Literal, ms": 1e3 * slow,
        "Speed-up": slow / fast,
    }
