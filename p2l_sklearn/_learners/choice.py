"""Choosing how an estimator is refitted. The choice never looks at the rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from sklearn.pipeline import Pipeline

from p2l_sklearn._data.outputs import final_step
from p2l_sklearn._data.table import Table
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.cold import ColdLearner
from p2l_sklearn._learners.forest import ForestLearner
from p2l_sklearn._learners.kernel import KernelLearner
from p2l_sklearn._learners.parts import is_net
from p2l_sklearn._learners.pipeline import PipelineLearner
from p2l_sklearn._learners.warm import WarmLearner
from p2l_sklearn._scores.base import Score

Learners = Mapping[str, Mapping[str, Any]]

# What warm_start="auto" tries, in order, with each learner's settings. A fitted model
# stores its own entry, so these can be tuned.
AUTO: Learners = {
    "net": {},
    "warm": {},
    "kernel": {},
    "forest": {"renewed": 0.1},  # More gave looser bounds, and fewer a worse model.
}
_TYPES: dict[str, type[Learner]] = {
    "warm": WarmLearner,
    "kernel": KernelLearner,
    "forest": ForestLearner,
}


@dataclass(frozen=True)
class LearnerChoice:
    """How to make a learner, and whether its rounds may continue one another."""

    make: Callable[[Score], Learner]
    resumes: bool
    stored: Learners  # Gives this choice again, as ``learners``.


def choose_learner(
    estimator: Any,
    warm_start: bool | str,
    refit_params: dict[str, Any],
    table: Table,
    score: Score,
    learners: Learners,
) -> LearnerChoice:
    """Return the first of these learners that is known to be right, or the cold one."""
    last, prefix, depth = estimator, "", 0
    # A subclass, such as imbalanced-learn's, may treat its steps differently.
    while type(last) is Pipeline and last.transform_input is None:
        name, last = last.steps[-1]
        prefix, depth = f"{prefix}{name}__", depth + 1
    can_resume = not table.pairwise and all(k.startswith(prefix) for k in refit_params)
    is_plain = score.reads_outputs_alone and not table.params and not refit_params
    name, kind = _first_that_suits(last, is_plain, learners)
    if warm_start not in ("auto", False) and not (can_resume and kind.kind == "warm"):
        raise ValueError(_cannot_continue(estimator, kind))
    resumes = bool(warm_start) and can_resume and kind is not ColdLearner
    if not resumes and not is_net(last):  # A net needs its learner to convert X and y.
        return LearnerChoice(ColdLearner, resumes=False, stored={})
    make: Callable[[Score], Learner] = partial(kind, **learners[name])
    for _ in range(depth):
        make = partial(PipelineLearner, make_last=make)
    return LearnerChoice(make, resumes, {name: dict(learners[name])})


def _first_that_suits(
    estimator: Any, is_plain: bool, learners: Learners
) -> tuple[str, type[Learner]]:
    types = _TYPES
    if is_net(estimator):
        from p2l_sklearn._learners.nets.learner import NetLearner

        types = {"net": NetLearner}
    for name in filter(types.__contains__, learners):
        kind = types[name]
        if (is_plain or not kind.needs_plain_fit) and kind.suits(estimator):
            return name, kind
    return "cold", ColdLearner


def _cannot_continue(estimator: Any, kind: type[Learner]) -> str:
    cause = (
        "a precomputed kernel, or refit_params for an earlier step, needs cold refits"
        if kind.kind == "warm"
        else f"{type(final_step(estimator)).__name__} is not known to learn from new "
        "rows when it continues from its last fit"
    )
    return (
        f"warm_start=True can't be honoured: {cause}. Use warm_start='auto', or give "
        "your own estimator a warm_start parameter and p2l_warm_start = True."
    )
