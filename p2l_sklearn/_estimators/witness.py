"""Telling whether a fitted model still behaves as it did at the end of its fit."""

from typing import Any

import numpy as np

from p2l_sklearn._engine.ranking import Floats, Positions
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._estimators.trainee import EstimatorTrainee

# A single-precision model's last digits depend on which rows share a batch.
TOLERANCE = 1e-4
_ROWS = 32


def take_witness(
    problem: Problem, trainee: EstimatorTrainee
) -> tuple[Positions, Floats]:
    """Return a few certifying rows, and their losses under the final model."""
    rows = problem.split.certifying[:_ROWS].copy()
    return rows, trainee.score(rows, in_full=True).losses


def differ(stored: Any, fresh: Any) -> Any:
    """Compare the entries that both have, on the scale of their typical size."""
    count = min(len(stored), len(fresh))
    stored, fresh = stored[:count].astype(float), fresh[:count].astype(float)
    finite = np.abs(stored[np.isfinite(stored)])
    scale = np.median(finite) if finite.size else 0.0
    return ~np.isclose(stored, fresh, TOLERANCE, TOLERANCE * scale, equal_nan=True)
