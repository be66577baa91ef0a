"""Turning an estimator's parameters and data into a problem for the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from p2l_sklearn._data.fingerprint import Hashes, row_hashes
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.choice import Request
from p2l_sklearn._engine.ranking import Positions
from p2l_sklearn._engine.split import Split, draw_split
from p2l_sklearn._fitted.state import Choices, P2LEstimator, base_of, task_for
from p2l_sklearn._learners import choice
from p2l_sklearn._learners.refitter import Templates
from p2l_sklearn._learners.seeding import derive, draw_seed
from p2l_sklearn._learners.template import make_template
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._losses.cut_off import OneClass
from p2l_sklearn._models.addressing import addressed
from p2l_sklearn._record.bounds import share_of
from p2l_sklearn._tasks.base import Task
from p2l_sklearn._training.initial_rows import check_initial_rows
from p2l_sklearn._validation.fit_params import FitArguments, check_fit_params, route
from p2l_sklearn._validation.groups import check_seen, check_units
from p2l_sklearn._validation.inputs import check_rows, make_table
from p2l_sklearn._validation.parameters import Parameters, check_parameters
from p2l_sklearn._validation.trained_parts import trained_part_caveats

DEFAULT_TARGET = 0.1
# A fitted model stores the tuning that it used, so this can change between releases.
TUNING: Mapping[str, Any] = {
    "learners": choice.AUTO,
    "splits_groups": True,
    # The floor is a share of the mean error.
    "scale": {"folds": 3, "floor": 0.2, "per_output": True, "gets_groups": True},
}
_FEWEST_FOR_SCALE = 10


@dataclass(frozen=True)
class Problem:
    """The checked rows, their split, what counts as failure, and what to train."""

    parameters: Parameters
    task: Task
    table: Table
    split: Split  # Its certifying units are those that the loop may pick.
    all_certifying: Positions  # With target_class, those of other classes too.
    loss: Loss
    templates: Templates
    scale_template: Any
    scale_params: dict[str, Any]  # For its fit, each with an entry for every row of X.
    reweights: bool
    seed: int
    tuning: Mapping[str, Any]
    hashes: Hashes  # Of each row.
    inherited: Hashes  # Of the rows that the initial model has seen.
    caveats: list[str]


def make_problem(
    estimator: P2LEstimator, arguments: FitArguments, earlier: Choices | None = None
) -> Problem:
    """Check the parameters and the data. Nothing is trained yet.

    Given the choices of an earlier fit, this sets that fit up again.
    """
    task = task_for(estimator, arguments.y)
    base = base_of(estimator, task)
    parameters, tuning = Parameters.of(estimator, task), TUNING
    if earlier:
        parameters = replace(
            parameters, random_state=earlier.seed, reweight=earlier.reweight
        )
        tuning = earlier.tuning
    caveats = check_parameters(parameters, base, task)
    X, y = check_rows(arguments.X, arguments.y, base, task)
    arguments = route(estimator, base, arguments._replace(y=y), tuning["splits_groups"])
    table = make_table(X, y, arguments.params, parameters, base)
    caveats += check_fit_params(table, arguments, base, task)

    seed, loss = draw_seed(parameters.random_state), make_loss(parameters, task)
    split = _draw(parameters, arguments, len(table.y), derive(seed, 0))
    hashes = row_hashes(table.X, table.y)
    inherited, overlap = check_initial_rows(parameters.initial_estimator, table, split)
    first = make_template(base, derive(seed, 1))
    reweights = choice.choose_reweighting(first, parameters.reweight, task)
    changes = parameters.refit_params or {}
    refit = make_template(base, derive(seed, 1), changes) if changes else first
    scale = _scale_template(parameters.scale_estimator, split, seed)
    caveats += trained_part_caveats([first, refit, scale], table.params)
    n_classes = len(task.classes(table.y[split.pretraining]))
    needs = choice.Needs(
        parameters.warm_start, changes, table, task, loss, reweights, n_classes
    )
    return Problem(
        parameters=parameters,
        task=task,
        table=table,
        split=_ranked(split, loss, table),
        all_certifying=split.certifying,
        loss=loss,
        templates=Templates(
            first=first,
            refit=refit,
            initial=_unfrozen(parameters.initial_estimator),
            learner=choice.choose_learner(first, needs, tuning["learners"]),
        ),
        scale_template=scale,
        scale_params=_scale_params(scale, arguments.groups, tuning),
        reweights=reweights,
        seed=seed,
        tuning=tuning,
        hashes=hashes,
        inherited=inherited,
        caveats=caveats + overlap,
    )


def make_loss(parameters: Parameters, task: Task) -> Loss:
    """Return the loss that the checked parameters name."""
    given, threshold = parameters.loss, parameters.decision_threshold
    threshold = None if threshold is None else float(threshold)
    if callable(given):
        loss = task.own_loss(threshold, given, parameters.loss_name)
    else:
        loss = task.losses[given](threshold)
    label = parameters.target_class
    return loss if label is None else OneClass(None, loss, label)


def make_request(problem: Problem, n_candidates: int) -> Request:
    """Say what the engine is asked for."""
    parameters, finds_threshold = problem.parameters, problem.loss.finds_threshold
    target = parameters.target_risk
    if finds_threshold and target is None:
        target = DEFAULT_TARGET
    learner = problem.templates.learner.suited
    return Request(
        level=share_of(float(parameters.delta), n_candidates),
        bound=parameters.bound,
        target_risk=target and float(target),
        finds_threshold=finds_threshold,
        picks_per_round=parameters.picks_per_round,
        pick_budget=parameters.pick_budget,
        max_rounds=parameters.max_rounds,
        refits_cold=not learner.can_resume,
        refits_are_slow=learner.is_slow,
        gains_from_budget=learner.gains_from_budget,
    )


def _draw(
    parameters: Parameters, arguments: FitArguments, count: int, seed: int
) -> Split:
    units = check_units(arguments.groups, count, parameters.shuffle)
    seen = check_seen(arguments.seen, units, count)
    return draw_split(units, parameters.pretrain_size, parameters.shuffle, seed, seen)


def _ranked(split: Split, loss: Loss, table: Table) -> Split:
    ranked = split.within(loss.ranked(table.y))
    if not ranked.n:
        raise ValueError(
            "No certifying row is of target_class. The labels in y are "
            f"{np.unique(table.y).tolist()[:20]}. Name one of them, with the same "
            "type, or pass more rows of that class."
        )
    return ranked


def _unfrozen(model: Any) -> Any:
    return model.estimator if isinstance(model, FrozenEstimator) else model


def _scale_template(estimator: Any, split: Split, seed: int) -> Any:
    if estimator is None:
        return None
    if len(split.pretraining_units) < _FEWEST_FOR_SCALE:
        raise ValueError(
            f"scale_estimator needs at least {_FEWEST_FOR_SCALE} pretraining "
            f"{split.units.name}s to learn the errors from. Raise pretrain_size."
        )
    return make_template(estimator, derive(seed, 3))


def _scale_params(scale: Any, groups: Any, tuning: Mapping[str, Any]) -> dict[str, Any]:
    if scale is None or groups is None or not tuning["scale"].get("gets_groups"):
        return {}
    return addressed(scale, {}, np.ravel(groups))
