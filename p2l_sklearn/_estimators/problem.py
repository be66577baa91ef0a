"""Turning an estimator's parameters and data into a problem for the engine."""

from dataclasses import dataclass
from typing import Any

from sklearn.frozen import FrozenEstimator

from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.choice import Request
from p2l_sklearn._engine.split import Split, draw_split
from p2l_sklearn._estimators.inputs import check_fit_params, check_X, check_y, tags_of
from p2l_sklearn._estimators.parameters import check_parameters
from p2l_sklearn._learners.choice import AUTO, Learners, choose_learner
from p2l_sklearn._learners.refitter import Templates
from p2l_sklearn._learners.seeding import derive, draw_seed
from p2l_sklearn._learners.template import make_template
from p2l_sklearn._record.bounds import share_of
from p2l_sklearn._scores.base import Score
from p2l_sklearn._scores.choice import choose_score

DEFAULT_TARGET = 0.1

Data = tuple[Any, Any, dict[str, Any]]  # X, y and the fit parameters.


@dataclass(frozen=True)
class Problem:
    """The checked rows, their split, what counts as failure, and what to train."""

    table: Table
    split: Split
    score: Score
    templates: Templates
    seed: int


def make_problem(
    params: dict[str, Any],
    base: Any,
    classifies: bool,
    data: Data,
    learners: Learners = AUTO,
) -> Problem:
    """Check the parameters and the data. Nothing is trained yet."""
    check_parameters(params, base, classifies)
    seed = draw_seed(params["random_state"])
    table = _make_table(params, base, classifies, data)
    split = draw_split(
        len(table.y), params["pretrain_size"], params["shuffle"], derive(seed, 0)
    )
    score = choose_score(params["loss"], params["decision_threshold"], classifies)
    changes, initial = params["refit_params"] or {}, params["initial_estimator"]
    first = make_template(base, derive(seed, 1), {})
    templates = Templates(
        first=first,
        refit=make_template(base, derive(seed, 1), changes),
        initial=initial.estimator if isinstance(initial, FrozenEstimator) else initial,
        learner=choose_learner(
            first, params["warm_start"], changes, table, score, learners
        ),
    )
    return Problem(table, split, score, templates, seed)


def make_request(params: dict[str, Any], score: Score, n_candidates: int) -> Request:
    """Say what the engine is asked for."""
    target = params["target_risk"]
    finds_threshold = score.threshold is None and not score.classifies
    if finds_threshold and target is None:
        target = DEFAULT_TARGET
    return Request(
        level=share_of(float(params["delta"]), n_candidates),
        bound=params["bound"],
        target_risk=target and float(target),
        finds_threshold=finds_threshold,
        picks_per_round=params["picks_per_round"],
        max_rounds=params["max_rounds"],
    )


def _make_table(
    params: dict[str, Any], base: Any, classifies: bool, data: Data
) -> Table:
    X, y, fit_params = data
    y = check_y(y, base, classifies)
    rows, pairwise = check_X(X, len(y), base), tags_of(base).input_tags.pairwise
    if pairwise and params["initial_estimator"] is not None:
        raise ValueError(
            "initial_estimator can't score a precomputed kernel, whose columns are "
            "other rows than it was fitted on. Use a callable kernel instead."
        )
    return Table(rows, y, check_fit_params(fit_params, X, len(y)), pairwise)
