"""An estimator's ``fit``, step by step."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.frozen import FrozenEstimator

from p2l_sklearn._fingerprint import fingerprint, labels_fingerprint, row_hashes
from p2l_sklearn._fit import record
from p2l_sklearn._fit.arguments import (
    FitArguments,
    check_fit_params,
    check_parameters,
    check_seen,
    check_units,
    make_loss,
    never_trains,
    only_certifies,
    route,
)
from p2l_sklearn._fit.concerns import bias_warning, concerns
from p2l_sklearn._fit.enclosing import Surroundings
from p2l_sklearn._fit.independence import check_copies, check_order
from p2l_sklearn._fit.inputs import Table, check_rows, check_unusual_values, make_table
from p2l_sklearn._fit.provenance import check_initial_rows, trained_part_caveats
from p2l_sklearn._fit.scale import with_scale
from p2l_sklearn._fit.training import EstimatorTrainee, Problem
from p2l_sklearn._fit.tuning import Forecasts, choose
from p2l_sklearn._isolation import derive, draw_seed, each_warning_once, progress_bar
from p2l_sklearn._loop.loop import Goal, Outcome, Schedule, run
from p2l_sklearn._loop.split import Split, draw_split
from p2l_sklearn._model.composite import final_estimator, is_net
from p2l_sklearn._model.losses import Loss
from p2l_sklearn._model.tasks import OUTLIERS, Task
from p2l_sklearn._refit import refitter
from p2l_sklearn._refit.learner import Learner
from p2l_sklearn._rows import check_aligned, has_columns, library, plain_label
from p2l_sklearn.bounds import share_of
from p2l_sklearn.certificate import Round

_SAMPLE_SIZE = 32
_WIDE = 100  # Columns.


class Abandoned(Exception):
    """A search's candidate has made too many picks to win."""


def fit_estimator(
    estimator: record.P2LEstimator,
    arguments: FitArguments,
    around: Surroundings,
    to_beat: float = math.inf,
) -> list[str]:
    """Fit the estimator in place, and return what to warn the user of.

    A search may give its best bound yet. An error leaves an earlier fit as it was.
    """
    problem = make_problem(estimator, arguments, around)  # Check, and split.
    settings, split = problem.settings, problem.split
    bar = progress_bar(settings.verbose, "Pick-to-Learn", " picks")

    def on_round(history: list[Round]) -> None:
        last = history[-1]  # No bound is shown: only the last one is a certificate.
        show(len(last.picks), round=last.n_refits, failing=last.n_failing)
        # Only the open-ended loop has a bound that each round makes worse.
        if to_beat < 1 and last.refit and goal.most_refitted is None:
            so_far = Outcome(history, "few_failures", goal.threshold, goal.threshold)
            if trainee.certify(goal, so_far).risk_bound > to_beat:
                raise Abandoned

    with each_warning_once(), bar as show:
        trainee = EstimatorTrainee(problem, split)  # Pretrain.
        pretrain, learner = partial(EstimatorTrainee, problem), problem.templates.suited
        forecasts = Forecasts(split, pretrain, trainee.count_failing, learner)
        level = share_of(float(settings.delta), around.n_candidates)
        goal, schedule = choose(settings, problem.loss, level, forecasts)
        outcome = run(trainee, split.certifying, goal, schedule, on_round)  # Loop.
        fit = _record(problem, trainee, goal, schedule, outcome)  # Certify.
        messages = concerns(problem, trainee, fit)
    record.keep_fit(
        estimator, replace(fit, n_counted=around.n_counted), problem.table.X
    )
    return messages


def make_problem(
    estimator: record.P2LEstimator, arguments: FitArguments, around: Surroundings
) -> Problem:
    """Check the parameters and the rows, split the rows, and fit any error scale."""
    task = record.task_for(estimator, arguments.y)
    caveats = check_parameters(estimator, task)
    settings = record.settings_of(estimator)
    base, loss = record.base_of(settings, task), make_loss(settings, task)
    X, y = check_rows(arguments.X, arguments.y, base, task)
    arguments = route(settings, base, arguments._replace(y=y))
    table = make_table(X, y, arguments.params, settings, base)
    caveats += check_fit_params(table, arguments, base, task)

    seed = draw_seed(settings.random_state)
    for name in ("groups", "seen"):
        check_aligned(name, getattr(arguments, name), X)
    units = check_units(arguments.groups, len(y), settings.shuffle)
    seen = check_seen(arguments.seen, units, len(y))
    split = draw_split(
        units, settings.pretrain_size, settings.shuffle, derive(seed, 0), seen
    )
    inherited, overlap = check_initial_rows(
        task.as_estimator(settings.initial_estimator), table, split
    )
    if task is OUTLIERS:  # Known outliers neither train nor certify.
        split = replace(split, left_out=y == -1)
    if not (ranked := split.within(loss.ranked(y))).n:
        if task is OUTLIERS:
            raise ValueError(
                "y marks all certifying rows as outliers. Pass normal ones."
            )
        raise ValueError(
            "No certifying row is of target_class. The labels in y are "
            f"{np.unique(y).tolist()[:20]}. Name one of them, with the same "
            "type, or pass more rows of that class."
        )

    templates, reweights = _templates(settings, task, loss, table, split, seed)
    clones = [templates.first, templates.refit, settings.scale_estimator]
    caveats += trained_part_caveats(clones, table.params) + overlap
    if not only_certifies(settings):
        check_unusual_values(table, split.pretraining, templates)
    hashes, withdrawn = row_hashes(X, y), around.withdrawn
    is_unseen = np.ones(len(y), dtype=bool) if seen is None else ~seen
    if arguments.groups is None and not table.pairwise:
        copied, doubts = check_copies(table, hashes, task, is_unseen)
        withdrawn, caveats = withdrawn or copied, caveats + doubts
    if not settings.shuffle:
        withdrawn = withdrawn or check_order(y, task, is_unseen)
    problem = Problem(
        settings=settings,
        task=task,
        table=table,
        split=ranked,
        all_certifying=split.certifying,
        loss=loss,
        templates=templates,
        reweights=reweights,
        seed=seed,
        hashes=hashes,
        inherited=inherited,
        facts={
            "delta": float(settings.delta),
            "n_candidates": around.n_candidates,
            "target_class": plain_label(settings.target_class),
            "caveats": [*caveats, *around.caveats],
            "withdrawn": withdrawn,
            "fingerprint": fingerprint(hashes),
        },
    )
    if settings.scale_estimator is None:
        return problem
    with each_warning_once():
        return with_scale(problem, arguments.groups)


def _templates(
    settings: record.P2LEstimator,
    task: Task,
    loss: Loss,
    table: Table,
    split: Split,
    seed: int,
) -> tuple[refitter.Templates, bool]:
    """Decide how to refit, and whether with weights. No certifying row has a say."""
    base, changes = record.base_of(settings, task), settings.refit_params or {}
    initial = task.as_estimator(settings.initial_estimator)
    initial = initial.estimator if isinstance(initial, FrozenEstimator) else initial
    make: Callable[[], Learner] = partial(Learner, task, loss)
    if never_trains(settings):
        return refitter.Templates(None, None, initial, make), False
    first = refitter.make_template(base, derive(seed, 1))
    refit = refitter.make_template(base, derive(seed, 1), changes) if changes else first
    reweights = refitter.choose_reweighting(first, settings.reweight, task)
    is_plain = loss.reads_outputs_alone and not (table.params or changes or reweights)
    # With a budget's few refits, a cache pays only where each value costs much.
    is_narrow = has_columns(table.X) and table.X.shape[1] < _WIDE
    is_plain &= settings.pick_budget is None or not is_narrow
    suited = refitter.suited_learner(
        first, is_plain, len(task.classes(table.y[split.pretraining]))
    )
    resumes = refitter.choose_resuming(first, suited, settings.warm_start, changes)
    # A net needs its learner to convert X and y, and weights must reach the last step.
    if resumes or reweights or is_net(final_estimator(first)):
        may_restart = settings.warm_start == "auto" and not changes
        make = partial(
            refitter.learner_for, first, partial(suited, task, loss, may_restart)
        )
    return refitter.Templates(first, refit, initial, make, resumes, suited), reweights


def _record(
    problem: Problem,
    trainee: EstimatorTrainee,
    goal: Goal,
    schedule: Schedule,
    outcome: Outcome,
) -> record.Fit:
    certificate = trainee.certify(goal, outcome)
    predictor, inherited = trainee.finish(outcome), problem.inherited
    sample = problem.split.certifying[:_SAMPLE_SIZE].copy()
    if len(inherited):  # Or isin would sort all the hashes for nothing.
        inherited = np.unique(inherited[~np.isin(inherited, problem.hashes)])
    return record.Fit(
        predictor=replace(predictor, region_threshold=certificate.region_threshold),
        certificate=certificate,
        threshold=outcome.threshold,
        history=outcome.history,
        settings=problem.settings,
        seed=problem.seed,
        goal=goal,
        schedule=schedule,
        reweights=problem.reweights,
        n_rows=len(problem.table.y),
        pretraining=problem.split.pretraining.copy(),
        certifying=np.sort(problem.all_certifying),
        picks=outcome.picks,
        sample_rows=sample,
        sample_losses=trainee.losses(sample).losses,
        known_rows=np.concatenate([problem.hashes, inherited]),
        labels_fingerprint=labels_fingerprint(problem.table.y),
        is_polars=library(problem.table.X) == "polars",
        bias_warning=bias_warning(problem, trainee),
    )
