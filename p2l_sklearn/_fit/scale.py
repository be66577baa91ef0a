"""Fitting the size of a regressor's errors, on the pretraining rows alone."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from p2l_sklearn._fit.training import EstimatorTrainee, Problem
from p2l_sklearn._isolation import derive, global_seeds
from p2l_sklearn._loop.split import Positions
from p2l_sklearn._model import composite
from p2l_sklearn._model.losses import AbsoluteError
from p2l_sklearn._refit.refitter import make_template
from p2l_sklearn._rows import categories_of, take, with_categories
from p2l_sklearn.bounds import Floats
from p2l_sklearn.wrappers import AdaptedRegressor

_FEWEST_UNITS, _FOLDS = 10, 3
_FLOOR = 0.2  # As a share of the mean error.
# An output's unit is at least this many rounding errors. Otherwise the allowance for
# rounding in an output that is predicted exactly would widen all the others.
_LEAST_UNIT = 2000


def with_scale(problem: Problem, groups: Any) -> Problem:
    """Divide the error by the size that ``scale_estimator`` forecasts for it."""
    split, table = problem.split, problem.table
    if len(split.pretraining_units) < _FEWEST_UNITS:
        raise ValueError(
            f"scale_estimator needs at least {_FEWEST_UNITS} pretraining "
            f"{split.units.name}s to learn the errors from. Raise pretrain_size."
        )
    template = make_template(problem.settings.scale_estimator, derive(problem.seed, 3))
    rows, errors, epsilon = _out_of_fold_errors(problem)
    units, floor = np.ones(1), _FLOOR * float(errors.mean()) or 1.0
    if errors.shape[1] > 1:
        # Each is fitted in units of its mean error, which suits fixed settings.
        sizes = np.abs(table.y[rows].reshape(errors.shape), dtype=float).max(axis=0)
        units = np.maximum(errors.mean(axis=0), _LEAST_UNIT * epsilon * sizes)
        units, floor = np.where(units == 0, 1.0, units), _FLOOR

    def fit(y: Floats) -> Any:
        model = composite.clone_any(template)
        params = composite.addressed(
            model, {}, None if groups is None else np.ravel(groups)[rows]
        )
        needs_column = not composite.tags_of(
            composite.final_estimator(model)
        ).target_tags.single_output
        X = table.training_list(rows).X
        known = categories_of(X) if composite.reads_categories(model) else {}
        prepare = partial(with_categories, categories=known)
        with global_seeds(derive(problem.seed, 4)):
            model.fit(prepare(X), y[:, None] if needs_column else y, **params)
        return AdaptedRegressor(model, (), prepare) if known else model

    loss = AbsoluteError(
        "scaled error",
        problem.loss.threshold,
        scales=tuple(map(fit, (errors / units).T)),
        units=tuple(units.tolist()),
        floor=floor,
    )
    return replace(problem, loss=loss)


def _out_of_fold_errors(problem: Problem) -> tuple[Positions, Floats, float]:
    """Return the rows that could be scored, their errors, and the model's precision."""
    table, found = problem.table, []
    for fold in problem.split.folds(_FOLDS):
        trainee = EstimatorTrainee(problem, fold)
        trainee.refitter.raise_if_never_fitted()
        held = fold.units.members(fold.certifying)
        found.append((held, trainee.absolute_errors(held)))
    with trainee.seeded():
        predictor = trainee.predictor
        sample = predictor.inputs(take(table.X, held[:2]))
        epsilon, _ = problem.loss.precision(predictor.model, sample, table.y[held])
    rows, errors = map(np.concatenate, zip(*found, strict=True))
    is_finite = np.isfinite(errors).all(axis=1)
    return rows[is_finite], errors[is_finite], epsilon
