"""An estimator's ``fit``, step by step."""

import math
from functools import partial

import numpy as np
from sklearn.utils.validation import validate_data

from p2l_sklearn._data.fingerprint import fingerprint, labels_fingerprint
from p2l_sklearn._data.rows import has_columns, plain_label
from p2l_sklearn._engine.choice import as_data
from p2l_sklearn._fitted.state import Choices, Fit, P2LEstimator, forget_fit, keep_fit
from p2l_sklearn._training.concerns import bias_warning, concerns
from p2l_sklearn._training.cut_off_concern import useless_cut_off
from p2l_sklearn._training.held_warnings import each_warning_once
from p2l_sklearn._training.problem import Problem, make_problem, make_request
from p2l_sklearn._training.progress import showing_picks
from p2l_sklearn._training.scale import with_scale
from p2l_sklearn._training.solve import Solution, solve
from p2l_sklearn._training.trainee import EstimatorTrainee
from p2l_sklearn._training.unusual import check_unusual_values
from p2l_sklearn._training.width_concern import shared_width
from p2l_sklearn._validation.fit_params import FitArguments

_SAMPLE_SIZE = 32


def fit_estimator(
    estimator: P2LEstimator,
    arguments: FitArguments,
    n_candidates: int = 1,
    to_beat: float = math.inf,
) -> list[str]:
    """Fit the estimator in place, and return what to warn the user of.

    A search gives the number of candidates that share delta, and its best bound yet.
    """
    problem = make_problem(estimator, arguments)
    check_unusual_values(problem)
    forget_fit(estimator)  # Only now, so that bad input loses no earlier fit.
    parameters, X = problem.parameters, problem.table.X
    facts = {
        "delta": float(parameters.delta),
        "n_candidates": n_candidates,
        "target_class": plain_label(parameters.target_class),
        "caveats": problem.caveats,
        "fingerprint": fingerprint(problem.hashes),
    }
    with each_warning_once(), showing_picks(parameters.verbose) as show:
        problem = with_scale(problem)
        pretrain = partial(EstimatorTrainee, problem)
        request = make_request(problem, n_candidates)
        solution = solve(
            pretrain, problem.split, problem.loss, request, facts, show, to_beat
        )
        fit = _record(problem, solution)
        if has_columns(X):
            validate_data(estimator, X, skip_check_array=True)
        keep_fit(estimator, fit)
        messages = [
            *concerns(problem, solution),
            useless_cut_off(problem, fit),
            shared_width(problem, solution.trainee),
        ]
    return list(filter(None, messages))


def _record(problem: Problem, solution: Solution[EstimatorTrainee]) -> Fit:
    trainee, certificate = solution.trainee, solution.certificate
    sample = problem.split.certifying[:_SAMPLE_SIZE].copy()
    inherited = problem.inherited
    if len(inherited):  # Or isin would sort all the hashes for nothing.
        inherited = np.unique(inherited[~np.isin(inherited, problem.hashes)])
    return Fit(
        predictor=trainee.predictor(
            solution.claim.threshold, certificate.region_threshold
        ),
        certificate=certificate,
        threshold=solution.claim.threshold,
        history=solution.outcome.history,
        choices=Choices(
            seed=problem.seed,
            goal_data=as_data(solution.goal),
            schedule_data=as_data(solution.schedule),
            reweight=problem.reweights,
            tuning={**problem.tuning, "learners": problem.templates.learner.stored},
        ),
        n_rows=len(problem.table.y),
        pretraining=problem.split.pretraining.copy(),
        certifying=np.sort(problem.all_certifying),
        picks=solution.outcome.picks,
        sample_rows=sample,
        sample_losses=trainee.losses(sample).losses,
        known_rows=np.concatenate([problem.hashes, inherited]),
        labels_fingerprint=labels_fingerprint(problem.table.y),
        bias_warning=bias_warning(problem, trainee),
    )
