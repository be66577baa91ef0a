"""Fitting the size of a regressor's errors, on the pretraining rows alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import take
from p2l_sklearn._engine.ranking import Floats, Positions
from p2l_sklearn._learners.seeding import derive, global_seeds
from p2l_sklearn._losses.errors import ScaledError, ScaledErrors
from p2l_sklearn._models.cloning import clone_any
from p2l_sklearn._models.parts import tags_of
from p2l_sklearn._models.pipelines import copy_if_pipeline, final_estimator
from p2l_sklearn._training.problem import Problem
from p2l_sklearn._training.trainee import EstimatorTrainee

# An output's unit is at least this many rounding errors. Otherwise the allowance for
# rounding in an output that is predicted exactly would widen all the others.
_LEAST_UNIT = 2000


def with_scale(problem: Problem) -> Problem:
    """Divide the error by its forecast size, if there is a ``scale_estimator``."""
    if problem.scale_template is None:
        return problem
    # A fit stored by release 0.2.0 lacks this entry: its outputs shared one scale.
    is_per_output = problem.tuning["scale"].get("per_output", False)
    if is_per_output and problem.table.y[0].size > 1:
        return replace(problem, loss=_scale_for_each_output(problem))
    return replace(problem, loss=_one_scale(problem))


def _one_scale(problem: Problem) -> ScaledError:
    parts = [(held, trainee.losses(held).losses) for trainee, held in _folds(problem)]
    rows, errors = _finite(parts)
    floor = problem.tuning["scale"]["floor"] * float(errors.mean()) or 1.0
    return ScaledError(problem.loss.threshold, _fit(problem, rows, errors), floor)


def _scale_for_each_output(problem: Problem) -> ScaledErrors:
    """Fit each in units of its mean error, which suits a scale of fixed settings."""
    y, parts = problem.table.y, []
    for trainee, held in _folds(problem):
        parts.append((held, trainee.absolute_errors(held)))
        with global_seeds(0):
            epsilon = trainee.precision(held[:2], held).epsilon
    rows, errors = _finite(parts)
    sizes = np.abs(y[rows].reshape(errors.shape), dtype=float).max(axis=0)
    units = np.maximum(errors.mean(axis=0), _LEAST_UNIT * epsilon * sizes)
    units[units == 0] = 1.0
    return ScaledErrors(
        problem.loss.threshold,
        scales=tuple(_fit(problem, rows, column) for column in (errors / units).T),
        units=tuple(units.tolist()),
        floor=problem.tuning["scale"]["floor"],
    )


def _folds(problem: Problem) -> Iterator[tuple[EstimatorTrainee, Positions]]:
    """Yield each fold's model, and the pretraining rows that it has not seen."""
    for fold in problem.split.folds(problem.tuning["scale"]["folds"]):
        trainee = EstimatorTrainee(problem, fold)
        trainee.refitter.raise_if_never_fitted()
        yield trainee, fold.units.members(fold.certifying)


def _finite(parts: list[tuple[Positions, Floats]]) -> tuple[Positions, Floats]:
    """Join the folds' rows and errors, without the rows that could not be scored."""
    rows, errors = map(np.concatenate, zip(*parts, strict=True))
    is_finite = np.isfinite(errors).reshape(len(rows), -1).all(axis=1)
    return rows[is_finite], errors[is_finite]


def _fit(problem: Problem, rows: Positions, errors: Floats) -> Any:
    model = clone_any(problem.scale_template)
    X = copy_if_pipeline(model, problem.table.training_list(rows).X)
    params = {name: take(value, rows) for name, value in problem.scale_params.items()}
    needs_column = not tags_of(final_estimator(model)).target_tags.single_output
    with global_seeds(derive(problem.seed, 4)):
        model.fit(X, errors[:, None] if needs_column else errors, **params)
    return model
