"""Making a NaN, an infinity or a pd.NA in X raise or pass whatever the split."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from p2l_sklearn._data.rows import columns, library
from p2l_sklearn._engine.ranking import Mask, Positions
from p2l_sklearn._errors import NEVER_ABSORBED
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._learners.seeding import global_seeds

_TRIAL_ROWS = 200
_REMEDIES = {
    "NaN": "Put an imputer inside the estimator, or drop those rows.",
    "infinity": "Replace it with a finite value, or with NaN for an imputer.",
    "pd.NA": "Use NaN in its place: X.astype(object).where(X.notna(), np.nan).",
}


def check_unusual_values(problem: Problem) -> None:
    """Try the estimator on a few rows with such a value. It can only raise."""
    found = {
        kind: rows
        for kind, rows in _unusual(problem.table.X, problem.split.pretraining)
        if rows.any()
    }
    if not found:
        return
    usual = np.flatnonzero(~np.any(list(found.values()), axis=0))
    # A random sample, as the rows may be sorted by class.
    usual = np.random.default_rng(0).permutation(usual)[:_TRIAL_ROWS]
    for kind, mask in found.items():
        rows = np.flatnonzero(mask)
        error = _error_on(problem, np.concatenate([rows[:_TRIAL_ROWS], usual]))
        if error and not (len(usual) and _error_on(problem, usual)):
            raise ValueError(
                f"Input X contains {kind}, first in row {rows[0]}, and the estimator "
                f"can't be fitted with it. {_REMEDIES[kind]} The estimator raised "
                f"{type(error).__name__}: {error}"
            ) from error


def _error_on(problem: Problem, rows: Positions) -> Exception | None:
    templates = problem.templates
    try:
        with global_seeds(0):
            learner = templates.learner.make(problem.score)
            learner.start(templates.first, problem.table.training_list(rows))
    except NEVER_ABSORBED:
        raise
    except Exception as error:
        return error
    return None


def _unusual(X: Any, pretraining: Positions) -> Iterator[tuple[str, Mask]]:
    """Yield the rows with each kind of value. Pretraining itself tries its own NaNs."""
    if sparse.issparse(X) and not np.isfinite(X.data).all():
        entries = X.tocoo()
        for kind, test in {"NaN": np.isnan, "infinity": np.isinf}.items():
            yield kind, np.isin(np.arange(X.shape[0]), entries.row[test(entries.data)])
        return
    if library(X) in ("pandas", "polars") and len(X.shape) == 2:
        parts = [part for column in columns(X) for part in column.reshape(len(X), -1).T]
    elif isinstance(X, np.ndarray) and X.dtype.kind == "f" and not np.isfinite(X).all():
        parts = list(X.reshape(len(X), -1).T)
    else:
        return
    masks = {kind: np.zeros(len(X), dtype=bool) for kind in _REMEDIES}
    for column in parts:
        if column.dtype.kind == "f":
            masks["infinity"] |= np.isinf(column)
            masks["NaN"] |= np.isnan(column) & ~np.isnan(column[pretraining]).any()
        elif column.dtype == object:
            masks["pd.NA"] |= np.array([type(v).__name__ == "NAType" for v in column])
    yield from masks.items()
