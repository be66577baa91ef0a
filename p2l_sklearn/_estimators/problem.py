"""Turning an estimator's parameters and data into a problem for the engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator

from p2l_sklearn._data.fingerprint import Hashes, row_hashes
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.choice import Request
from p2l_sklearn._engine.ranking import Positions
from p2l_sklearn._engine.split import Split, draw_split
from p2l_sklearn._estimators import units
from p2l_sklearn._estimators.fit_params import check_fit_params
from p2l_sklearn._estimators.inputs import check_X, check_y, tags_of
from p2l_sklearn._estimators.parameters import check_parameters
from p2l_sklearn._learners import choice
from p2l_sklearn._learners.refitter import Templates
from p2l_sklearn._learners.seeding import derive, draw_seed
from p2l_sklearn._learners.template import make_template
from p2l_sklearn._record.bounds import share_of
from p2l_sklearn._scores.base import Score
from p2l_sklearn._scores.choice import choose_score

DEFAULT_TARGET = 0.1
# Today's tuning. A fitted model stores its own, which replay then uses.
CONSTANTS: Mapping[str, Any] = {
    "learners": choice.AUTO,
    "splits_groups": True,
    "scale": {"folds": 3, "floor": 0.2},  # The floor is a share of the mean error.
}
_FEWEST_FOR_SCALE = 10


class Data(NamedTuple):
    """The arguments of ``fit``."""

    X: Any
    y: Any
    groups: Any
    seen: Any
    params: dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """The checked rows, their split, what counts as failure, and what to train."""

    table: Table
    split: Split  # Its certifying units are those that the score ranks.
    certifying: Positions  # All the certifying units.
    score: Score
    templates: Templates
    scale_template: Any
    reweights: bool
    seed: int
    constants: Mapping[str, Any]
    hashes: Hashes  # Of each row.
    inherited: Hashes  # Of the rows that the initial model has seen.
    caveats: list[str]


def make_problem(
    params: dict[str, Any],
    base: Any,
    classifies: bool,
    data: Data,
    constants: Mapping[str, Any],
) -> Problem:
    """Check the parameters and the data. Nothing is trained yet."""
    caveats = check_parameters(params, base, classifies)
    seed, initial = draw_seed(params["random_state"]), params["initial_estimator"]
    table = _make_table(params, base, classifies, data, caveats)
    score = choose_score(params, classifies)
    drawn = _draw(params, data, len(table.y), derive(seed, 0))
    hashes = row_hashes(table.X, table.y)
    inherited, comparable = units.rows_known_to(initial, table, hashes)
    caveats += units.check_unseen(inherited, comparable, drawn)
    changes, first = params["refit_params"] or {}, make_template(base, derive(seed, 1))
    reweights = choice.choose_reweighting(first, params["reweight"], classifies)
    n_classes = len(np.unique(table.y[drawn.pretraining])) if classifies else 0
    needs = choice.Needs(
        params["warm_start"], changes, table, score, reweights, n_classes
    )
    return Problem(
        table=table,
        split=_ranked(drawn, score, table),
        certifying=drawn.certifying,
        score=score,
        templates=Templates(
            first=first,
            refit=make_template(base, derive(seed, 1), changes) if changes else first,
            initial=initial.estimator
            if isinstance(initial, FrozenEstimator)
            else initial,
            learner=choice.choose_learner(first, needs, constants["learners"]),
        ),
        scale_template=_scale_template(params.get("scale_estimator"), drawn, seed),
        reweights=reweights,
        seed=seed,
        constants=constants,
        hashes=hashes,
        inherited=inherited,
        caveats=caveats,
    )


def make_request(
    params: dict[str, Any], problem: Problem, n_candidates: int
) -> Request:
    """Say what the engine is asked for."""
    target, score = params["target_risk"], problem.score
    if score.finds_threshold and target is None:
        target = DEFAULT_TARGET
    return Request(
        level=share_of(float(params["delta"]), n_candidates),
        bound=params["bound"],
        target_risk=target and float(target),
        finds_threshold=score.finds_threshold,
        picks_per_round=params["picks_per_round"],
        pick_budget=params["pick_budget"],
        max_rounds=params["max_rounds"],
        refits_cold=problem.templates.learner.is_cold,
    )


def _make_table(
    params: dict[str, Any], base: Any, classifies: bool, data: Data, caveats: list[str]
) -> Table:
    X, y = check_X(data.X, base), check_y(data.y, base, classifies)
    table = Table(X, y, {}, tags_of(base).input_tags.pairwise)
    for name in ("initial_estimator", "scale_estimator"):
        if table.pairwise and params.get(name) is not None:
            raise ValueError(
                f"{name} can't score a precomputed kernel, whose columns are "
                "other rows than it was fitted on. Use a callable kernel instead."
            )
    return check_fit_params(data.params, table, data.X, base, classifies, caveats)


def _draw(params: dict[str, Any], data: Data, count: int, seed: int) -> Split:
    independent = units.check_units(data.groups, count, params["shuffle"])
    seen = units.check_seen(data.seen, independent, count)
    size = params["pretrain_size"]
    return draw_split(independent, size, params["shuffle"], seed, seen)


def _ranked(split: Split, score: Score, table: Table) -> Split:
    ranked = split.within(score.ranked(table.y))
    if not ranked.n:
        raise ValueError(
            "No certifying row is of target_class. The labels in y are "
            f"{np.unique(table.y).tolist()[:20]}. Name one of them, with the same "
            "type, or pass more rows of that class."
        )
    return ranked


def _scale_template(estimator: Any, split: Split, seed: int) -> Any:
    if estimator is None:
        return None
    if len(split.pretraining_units) < _FEWEST_FOR_SCALE:
        raise ValueError(
            f"scale_estimator needs at least {_FEWEST_FOR_SCALE} pretraining "
            f"{split.units.name}s to learn the errors from. Raise pretrain_size."
        )
    return make_template(estimator, derive(seed, 3))
