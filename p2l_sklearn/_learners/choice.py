"""Choosing how an estimator is refitted. The choice never looks at the rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline

from p2l_sklearn._data.losses import Loss
from p2l_sklearn._data.outputs import final_step
from p2l_sklearn._data.table import Source, Table
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.cold import ColdLearner
from p2l_sklearn._learners.forest import ForestLearner, has_renewable_trees
from p2l_sklearn._learners.kernel import KernelLearner, has_cacheable_kernel
from p2l_sklearn._learners.parts import is_net
from p2l_sklearn._learners.pipeline import PipelineLearner
from p2l_sklearn._learners.warm import WarmLearner, learns_from_new_rows


class Method(NamedTuple):
    """How to make a learner, and whether its rounds may continue one another."""

    make: Callable[[Source, Loss], Learner]
    resumes: bool


def choose_method(
    estimator: Any,
    warm_start: bool | str,
    refit_params: dict[str, Any],
    table: Table,
    loss: Loss,
) -> Method:
    """Return the fastest way of refitting that is known to be right."""
    last, prefix, depth = estimator, "", 0
    # A subclass, such as imbalanced-learn's, may treat its steps differently.
    while type(last) is Pipeline and last.transform_input is None:
        name, last = last.steps[-1]
        prefix, depth = f"{prefix}{name}__", depth + 1
    can_resume = not table.pairwise and all(k.startswith(prefix) for k in refit_params)
    is_plain = loss.is_built_in and not table.params and not refit_params
    kind = _learner_type(last, is_plain)
    if warm_start not in ("auto", False) and not (can_resume and kind.kind == "warm"):
        raise ValueError(_cannot_continue(estimator, kind))
    resumes = bool(warm_start) and can_resume and kind is not ColdLearner
    if not resumes and not is_net(last):  # A net needs its learner to convert X and y.
        return Method(ColdLearner, resumes=False)
    make: Callable[[Source, Loss], Learner] = kind
    for _ in range(depth):
        make = partial(PipelineLearner, make_last=make)
    return Method(make, resumes)


def _learner_type(estimator: Any, is_plain: bool) -> type[Learner]:
    if is_net(estimator):
        from p2l_sklearn._learners.nets.learner import NetLearner

        return NetLearner
    if learns_from_new_rows(estimator):
        return WarmLearner
    if is_plain and has_cacheable_kernel(estimator):
        return KernelLearner
    return ForestLearner if has_renewable_trees(estimator) else ColdLearner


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
