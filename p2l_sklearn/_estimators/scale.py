"""Fitting the size of a regressor's errors, on the pretraining rows alone."""

from dataclasses import replace

import numpy as np

from p2l_sklearn._data.outputs import protected
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._estimators.trainee import EstimatorTrainee
from p2l_sklearn._learners.cloning import fresh
from p2l_sklearn._learners.seeding import derive, global_seeds
from p2l_sklearn._scores.errors import ScaledError


def with_scale(problem: Problem) -> Problem:
    """Divide the error by its forecast size, if there is a ``scale_estimator``."""
    if problem.scale_template is None:
        return problem
    settings, table = problem.constants["scale"], problem.table
    rows, errors = [], []
    for fold in problem.split.folds(settings["folds"]):
        trainee = EstimatorTrainee(problem, fold)
        trainee.refitter.raise_if_never_fitted()
        held = fold.units.members(fold.certifying)
        losses = trainee.score(held, in_full=True).losses
        rows.append(held[np.isfinite(losses)])
        errors.append(losses[np.isfinite(losses)])
    sizes, model = np.concatenate(errors), fresh(problem.scale_template)
    X = protected(model, table.training_list(np.concatenate(rows)).X)
    with global_seeds(derive(problem.seed, 4)):
        model.fit(X, sizes)
    floor = settings["floor"] * float(sizes.mean()) or 1.0
    return replace(problem, score=ScaledError(problem.score.threshold, model, floor))
