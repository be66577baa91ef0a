"""Checking that ``initial_estimator`` has not seen the certifying rows."""

from typing import Any

import numpy as np
from scipy.stats import binom
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from p2l_sklearn._data.fingerprint import Hashes, row_hashes
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.split import Split
from p2l_sklearn._fitted.state import P2LEstimator, fit_of
from p2l_sklearn._models.pipelines import last_step, transform


def check_initial_rows(
    initial: Any, table: Table, hashes: Hashes, split: Split
) -> tuple[Hashes, list[str]]:
    """Refuse certifying rows that one of our own models has seen.

    Its unpicked rows count as well: they are known to pass. Return the hashes of all
    that it has seen, and any caveat.
    """
    model, steps = _innermost(initial)
    if not isinstance(model, P2LEstimator):
        return hashes[:0], []
    known = fit_of(model).known_rows
    if steps:
        hashes = row_hashes(transform(steps, table.X), table.y)
    rows = split.units.members(split.certifying)
    shared = np.sort(rows[np.isin(hashes[rows], known)])
    if not len(shared):
        return known, []
    found = (
        f"{len(shared)} certifying row(s), the first being row {shared[0]}, equal rows "
        "that initial_estimator was fitted on"
    )
    if len(shared) > _most_by_chance(known, len(rows)):
        raise ValueError(
            f"No certificate holds: {found}. Mark every row that it was fitted on "
            "with fit(X, y, seen=mask), or leave those rows out."
        )
    caveat = f"{found}. The certificate holds only if they were drawn independently."
    return known, [caveat]


def _innermost(model: Any) -> tuple[Any, list[Any]]:
    """Open Pipelines, searches and frozen models. Also return the steps passed."""
    steps: list[Any] = []
    while True:
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif isinstance(model, Pipeline):
            last = last_step(model)
            model, steps = last.estimator, steps + last.steps_ahead
        else:
            return model, steps


def _most_by_chance(known: Hashes, n_new: int) -> float:
    """Return how many independent rows could well equal known ones.

    They do so about as often as the known rows equal each other.
    """
    counts = np.unique(known, return_counts=True)[1]
    chance = min(1, (counts[counts > 1].sum() + 1) / len(known))
    error_of_chance = chance * (1 - chance) / np.sqrt(len(known) * chance)
    return float(binom.isf(1e-6, n_new, chance) + 5 * n_new * error_of_chance)
