"""Fitting the size of a regressor's errors, on the pretraining rows alone."""

from dataclasses import replace

import numpy as np

from p2l_sklearn._learners.seeding import derive, global_seeds
from p2l_sklearn._losses.errors import ScaledError
from p2l_sklearn._models.cloning import clone_any
from p2l_sklearn._models.pipelines import copy_if_pipeline
from p2l_sklearn._training.problem import Problem
from p2l_sklearn._training.trainee import EstimatorTrainee


def with_scale(problem: Problem) -> Problem:
    """Divide the error by its forecast size, if there is a ``scale_estimator``."""
    if problem.scale_template is None:
        return problem
    settings, table = problem.tuning["scale"], problem.table
    rows, errors = [], []
    for fold in problem.split.folds(settings["folds"]):
        trainee = EstimatorTrainee(problem, fold)
        trainee.refitter.raise_if_never_fitted()
        held = fold.units.members(fold.certifying)
        losses = trainee.losses(held).losses
        rows.append(held[np.isfinite(losses)])
        errors.append(losses[np.isfinite(losses)])
    sizes, model = np.concatenate(errors), clone_any(problem.scale_template)
    X = copy_if_pipeline(model, table.training_list(np.concatenate(rows)).X)
    with global_seeds(derive(problem.seed, 4)):
        model.fit(X, sizes)
    floor = settings["floor"] * float(sizes.mean()) or 1.0
    return replace(problem, loss=ScaledError(problem.loss.threshold, model, floor))
