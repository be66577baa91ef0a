"""The PAC-Bayes-kl bound, for an empirical risk estimated by Monte Carlo."""

import math

from scipy.special import rel_entr

# Of delta = 0.035, the paper gives 0.025 to PAC-Bayes and 0.01 to Monte Carlo.
PAC_BAYES_PART = 5 / 7


def pac_bayes_bound(
    n_errors: int, n_draws: int, divergence: float, n: int, delta: float
) -> float:
    """Bound the risk of a net that draws fresh weights for each prediction.

    It erred on ``n_errors`` of ``n_draws`` independent predictions, spread evenly
    over n rows that its prior never saw. ``divergence`` is KL(posterior || prior).
    """
    # Hoeffding's kl inequality needs independent draws, not identical ones.
    sampling = math.log(2 / (delta * (1 - PAC_BAYES_PART))) / n_draws
    empirical = kl_inverse(n_errors / n_draws, sampling)
    return kl_inverse(empirical, (divergence + log_term(n, delta)) / n)


def log_term(n: int, delta: float) -> float:
    """Return what the bound adds to the divergence."""
    return math.log(2 * math.sqrt(n) / (delta * PAC_BAYES_PART))


def kl_inverse(q: float, limit: float) -> float:
    """Return the largest p with kl(q || p) <= limit, from above. NaN gives 1."""
    low, high = q, 1.0
    for _ in range(45):
        middle = (low + high) / 2
        if rel_entr(q, middle) + rel_entr(1 - q, 1 - middle) > limit:
            high = middle
        else:
            low = middle
    return high
