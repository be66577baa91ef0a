"""Making a NaN, an infinity, a pd.NA or text in X raise or pass, whatever the split.

Otherwise such a row would raise in pretraining under one seed, and merely count as a
failure under another.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from p2l_sklearn._data.cells import Cells, as_grid, copy_cells, unusual_cells
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._errors import Attempt
from p2l_sklearn._learners.seeding import global_seeds
from p2l_sklearn._models.parts import needs_finite_numbers, needs_numbers
from p2l_sklearn._training.problem import Problem

_TRIAL_ROWS = 200
_REMEDIES = {
    "NaN": "Put an imputer inside the estimator, or drop those rows.",
    "infinity": "Replace it with a finite value, or with NaN for an imputer.",
    "pd.NA": "Use NaN in its place: X.astype(object).where(X.notna(), np.nan).",
}


def check_unusual_values(problem: Problem) -> None:
    """Raise if X holds such a value, and the estimator can't be fitted with it."""
    if problem.parameters.only_certifies:
        return
    X, base = as_grid(problem.table.X), problem.templates.first
    is_strict = needs_finite_numbers(base)
    for kind, cells in unusual_cells(X, as_numbers=needs_numbers(base)).items():
        error = None if is_strict else _error_with(problem, X, kind, cells)
        if is_strict or error:
            cause = f" It raised {type(error).__name__}: {error}" if error else ""
            # An estimator that refuses NaN has no use for it in place of pd.NA.
            remedy = _REMEDIES["NaN" if is_strict and kind == "pd.NA" else kind]
            raise ValueError(
                f"Input X contains {kind}, first in row {cells.rows.min()}, and "
                f"{type(base).__name__} can't be fitted with it. {remedy}{cause}"
            ) from error


def _error_with(problem: Problem, X: Any, kind: str, cells: Cells) -> Exception | None:
    """Return the error that putting the value into pretraining rows causes, if any.

    No estimator may be fitted on an unpicked certifying row, not even for a trial.
    So only the unusual value itself is copied from one.
    """
    pretraining = problem.split.pretraining
    if kind == "NaN":  # Pretraining tries its own, and missing values are common.
        tried = cells.columns[np.isin(cells.rows, pretraining)]
        cells = cells.where(~np.isin(cells.columns, tried))
    rows = pretraining[~np.isin(pretraining, cells.rows)]
    rows = np.random.default_rng(0).permutation(rows)[:_TRIAL_ROWS]
    if not (len(rows) and len(cells.rows)):
        return None
    control = problem.table.training_list(rows)
    changed = problem.table.training_list(rows)
    error = _error_on(problem, replace(changed, X=copy_cells(X, cells, changed.X)))
    return error if error and not _error_on(problem, control) else None


def _error_on(problem: Problem, data: TrainingList) -> Exception | None:
    learner = problem.templates.learner.make(problem.task, problem.loss)
    with Attempt() as attempt, global_seeds(0):
        learner.start(problem.templates.first, data)
    return attempt.error
