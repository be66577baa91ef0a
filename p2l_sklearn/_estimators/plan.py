"""All that is fixed before a certifying row is scored."""

import math
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from p2l_sklearn._core.bounds import share_of, target_size
from p2l_sklearn._core.loop import Outcome, Positions, Rules, pick_to_learn
from p2l_sklearn._data.losses import Loss
from p2l_sklearn._data.table import Table
from p2l_sklearn._estimators.inputs import check_fit_params, check_X, check_y, tags_of
from p2l_sklearn._estimators.parameters import check_parameters, checked_count
from p2l_sklearn._learners.choice import choose_method
from p2l_sklearn._learners.seeding import derive
from p2l_sklearn._learners.template import make_template
from p2l_sklearn._learners.trainer import Recipe, Trainer

DEFAULT_TARGET = 0.1
# A regressor that seeks its threshold refits on this share of its K picks. The rest
# absorb the worst errors of the final model, which narrows the interval.
REFITTED_SHARE = 0.4


@dataclass(frozen=True)
class Plan:
    """The split, the tie order, the seeds and the rules of one fit."""

    table: Table
    recipe: Recipe
    rules: Rules
    seed: int
    target: float | None
    level: float  # This fit's share of delta.

    @property
    def seeks_threshold(self) -> bool:
        """Whether the K-th pick's loss will be the threshold."""
        return self.recipe.loss.threshold == -math.inf

    def on(self, pretraining: Positions, certifying: Positions) -> "Plan":
        """Return the same plan for other rows of the same table."""
        return replace(self, table=self.table.split(pretraining, certifying))

    def with_size(self, size: int) -> "Plan":
        """Return the same plan with K fixed."""
        budget = int(REFITTED_SHARE * size) if self.seeks_threshold else size - 1
        return replace(self, rules=replace(self.rules, size=size, refit_budget=budget))

    def run(self, on_round: Any = lambda _: None) -> tuple[Trainer, Outcome]:
        """Pretrain, then run the loop."""
        trainer = Trainer(self.table, self.recipe)
        trainer.pretrain()
        outcome = (
            Outcome([], "too_few_rows", last_pick_fails=True)
            if self.rules.size == 0
            else pick_to_learn(trainer, self.table.certifying, self.rules, on_round)
        )
        trainer.check_fitted()
        return trainer, outcome


def draw_seed(random_state: Any) -> int:
    """Turn ``random_state`` into an integer, without NumPy's global generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return int(random_state)


def make_plan(
    params: dict[str, Any],
    base: Any,
    classifies: bool,
    data: tuple[Any, Any, dict[str, Any]],
    n_candidates: int = 1,
) -> Plan:
    """Check the parameters and the data, and fix the plan."""
    check_parameters(params, base, classifies)
    seed = draw_seed(params["random_state"])
    table = _make_table(params, base, classifies, data, seed)
    target = params["target_risk"]
    if target is None and params["decision_threshold"] is None and not classifies:
        target = DEFAULT_TARGET
    plan = Plan(
        table=table,
        recipe=_make_recipe(params, base, _make_loss(params, classifies), table, seed),
        rules=_make_rules(params, len(table.pretraining)),
        seed=seed,
        target=target and float(target),
        level=share_of(float(params["delta"]), n_candidates),
    )
    if plan.target is None:
        return plan
    return plan.with_size(target_size(plan.target, len(table.certifying), plan.level))


def _make_table(
    params: dict[str, Any],
    base: Any,
    classifies: bool,
    data: tuple[Any, Any, dict[str, Any]],
    seed: int,
) -> Table:
    X, y, fit_params = data
    y = check_y(y, base, classifies)
    X, count = check_X(X, len(y), base), len(y)
    size = params["pretrain_size"]
    cut = int(size) if isinstance(size, Integral) else math.floor(size * count + 1e-9)
    if cut >= count:
        raise ValueError(
            f"pretrain_size={size!r} leaves no certifying rows, as X has {count} "
            "sample(s). Lower it, or pass more rows."
        )
    # One permutation gives the split and the tie order, and looks at neither X nor y.
    generator = np.random.default_rng(derive(seed, 0))
    order = generator.permutation(count) if params["shuffle"] else np.arange(count)
    pairwise = tags_of(base).input_tags.pairwise
    if pairwise and params["initial_estimator"] is not None:
        raise ValueError(
            "initial_estimator can't score a precomputed kernel, whose columns are "
            "other rows than it was fitted on. Use a callable kernel instead."
        )
    fit_params = check_fit_params(fit_params, data[0], count)
    return Table(X, y, fit_params, pairwise, order[:cut], order[cut:])


def _make_loss(params: dict[str, Any], classifies: bool) -> Loss:
    function, threshold = params["loss"], params["decision_threshold"]
    if isinstance(function, str) and function == "auto":
        function = "margin" if classifies else "absolute_error"
    if threshold is None:
        # A regressor with no threshold yet may pick any row, so every row fails.
        threshold = math.inf if classifies else -math.inf
    return Loss(function, float(threshold), classifies)


def _make_recipe(
    params: dict[str, Any], base: Any, loss: Loss, table: Table, seed: int
) -> Recipe:
    changes, initial = params["refit_params"] or {}, params["initial_estimator"]
    template = make_template(base, derive(seed, 1), {})
    return Recipe(
        estimator=template,
        refit_estimator=make_template(base, derive(seed, 1), changes),
        initial=initial.estimator if isinstance(initial, FrozenEstimator) else initial,
        method=choose_method(template, params["warm_start"], changes, table, loss),
        loss=loss,
        seed=derive(seed, 2),
        ranks_passing_rows=params["target_risk"] is not None
        or loss.threshold < math.inf,
    )


def _make_rules(params: dict[str, Any], n_pretraining: int) -> Rules:
    choice, max_rounds = params["picks_per_round"], params["max_rounds"]
    if callable(choice):
        return Rules(partial(checked_count, choice), max_rounds)
    if choice == "auto":
        # A few picks barely move a model that was fitted on many rows.
        floor = max(1, n_pretraining // 500)
        return Rules(lambda n_picks: max(floor, n_picks // 10), max_rounds)
    return Rules(lambda _: int(choice), max_rounds)
