"""Paired ratios of bounds and errors to a hold-out's, with bootstrap intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator

Floats = NDArray[np.float64]

REFERENCE = "Hold-out 70/30"
SPLITS = {f"Hold-out {part}/{100 - part}": part / 100 for part in range(50, 91, 10)}
_DRAWS = 2000


def compare(trials: pd.DataFrame, method: str) -> pd.DataFrame:
    """Return a method's three ratios, each as an estimate and a 95% interval.

    The hold-outs count only on the seeds that the method ran on.
    """
    logs = _log_means(trials, [method, *SPLITS])
    own, curve = logs[..., 0], logs[..., 1:]
    bound, error = own - curve[..., list(SPLITS).index(REFERENCE)]
    found = {
        "Bound": bound,
        "Error": error,
        "Bound at equal error": own[0] - _best_bound(curve[0], curve[1], own[1]),
    }
    return pd.DataFrame(
        {
            name: np.exp([draws[0], *np.quantile(draws[1:], [0.025, 0.975])])
            for name, draws in found.items()
        },
        index=["estimate", "low", "high"],
    )


def _log_means(trials: pd.DataFrame, methods: Sequence[str]) -> Floats:
    """Average over seeds, then take the mean logarithm over learners and tables.

    The axes are bound or error, the bootstrap's draw, and the method. Draw 0 weighs
    all seeds equally.
    """
    columns = pd.MultiIndex.from_product([["Bound", "Error"], dict.fromkeys(methods)])
    wide = trials.pivot(index=["Table", "Learner", "Seed"], columns="Method")
    wide = wide[columns].dropna()
    wide = wide[[(name, each) for name in ("Bound", "Error") for each in methods]]
    generator, logs = np.random.default_rng(0), []
    for _, table in wide.groupby("Table"):
        # Learners and methods that share a seed share its rows, and so its weight.
        weights = generator.exponential(size=(1 + _DRAWS, trials["Seed"].max() + 1))
        weights[0] = 1
        for _, cell in table.groupby("Learner"):
            used = weights[:, cell.index.get_level_values("Seed")]
            logs.append(np.log(used @ cell.to_numpy() / used.sum(1, keepdims=True)))
    means: Floats = np.mean(logs, axis=0)
    return means.reshape(1 + _DRAWS, 2, len(methods)).swapaxes(0, 1)


def _best_bound(bounds: Floats, errors: Floats, allowed: Floats) -> Floats:
    """Return, for each draw, the least bound of a split with at most this error.

    Where no split is that accurate, the most accurate one stands in.
    """
    shares = list(SPLITS.values())
    # Straight lines would pass above the convex curve, and flatter Pick-to-Learn.
    between = np.linspace(shares[0], shares[-1], 401)
    bounds, errors = PchipInterpolator(shares, [bounds, errors], axis=2)(between)
    allowed = np.maximum(allowed, errors.min(axis=1)) + 1e-12
    best: Floats = np.where(errors <= allowed[:, None], bounds, np.inf).min(axis=1)
    return best
