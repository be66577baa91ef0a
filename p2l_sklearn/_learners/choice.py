"""Choosing how an estimator is refitted. The choice never looks at the rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from p2l_sklearn._data.table import Table
from p2l_sklearn._learners.base import Learner, MakeLearner
from p2l_sklearn._learners.cold import ColdLearner
from p2l_sklearn._learners.forest import ForestLearner
from p2l_sklearn._learners.kernel import KernelLearner
from p2l_sklearn._learners.labels import LabelsLearner
from p2l_sklearn._learners.pipeline import PipelineLearner
from p2l_sklearn._learners.repeated import RepeatingLearner
from p2l_sklearn._learners.warm import WarmLearner
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._models.parts import is_net, parts
from p2l_sklearn._models.pipelines import LastStep, final_estimator, last_step
from p2l_sklearn._tasks.base import Task
from p2l_sklearn._tasks.multilabel import MultiLabel

Learners = Mapping[str, Mapping[str, Any]]

# What warm_start="auto" tries, in order, with each learner's settings. A fitted model
# stores its own entry, so these can be tuned.
AUTO: Learners = {
    "net": {},
    "warm": {"restarts_mlp_at": 25},  # Picks in one round.
    # The cache keeps a column for each pair of classes, so with many it is slower.
    "kernel": {"most_classes": 15},
    # Renewing more trees gave looser bounds, and fewer a worse model.
    "forest": {"renewed": 0.1, "per_growth": 15},
    "repeating": {},
}
_TYPES: dict[str, type[Learner]] = {
    "warm": WarmLearner,
    "kernel": KernelLearner,
    "forest": ForestLearner,
    "repeating": RepeatingLearner,
}


@dataclass(frozen=True)
class LearnerChoice:
    """How to make a learner, and whether its rounds may continue one another."""

    make: MakeLearner
    resumes: bool
    stored: Learners  # Passed as ``learners``, this leads to the same choice again.
    suited: type[Learner] = ColdLearner  # Even if the settings rule out resuming.


class Needs(NamedTuple):
    """What a fit asks of its learner."""

    warm_start: bool | str
    refit_params: dict[str, Any]
    table: Table
    task: Task
    loss: Loss
    reweights: bool
    n_classes: int  # Among the pretraining rows.


def choose_learner(estimator: Any, needs: Needs, learners: Learners) -> LearnerChoice:
    """Return the first of these learners that is known to be right, or the cold one."""
    last, prefix, pipelines = _separable_last_step(estimator)
    insists = needs.warm_start not in ("auto", False)
    if is_net(final_estimator(last)) and not is_net(last) and not insists:
        from p2l_sklearn._learners.nets.step import NetAtEndLearner

        return LearnerChoice(NetAtEndLearner, resumes=False, stored={})
    name, learner = _first_that_suits(last, needs, learners)
    # Resuming keeps the earlier steps, and the number of columns, as they are.
    may_resume = not needs.table.pairwise and all(
        key.startswith(prefix) for key in needs.refit_params
    )
    if insists and not (may_resume and learner.resumes_from_weights):
        raise ValueError(_cannot_continue(estimator, learner))
    resumes = bool(needs.warm_start) and may_resume and learner.can_resume
    # A net needs its learner to convert X and y, and weights must reach the last step.
    if not (resumes or is_net(last) or needs.reweights):
        return LearnerChoice(_cold(needs.task), False, {}, learner)
    settings = dict(learners.get(name, {}))
    settings.pop("most_classes", None)
    if needs.warm_start != "auto" or needs.refit_params:
        settings.pop("restarts_mlp_at", None)  # The user has said how to continue.
    make: MakeLearner = partial(learner, **settings)
    for _ in pipelines:
        make = partial(PipelineLearner, make_last=make)
    return LearnerChoice(make, resumes, {name: settings}, learner)


def choose_reweighting(estimator: Any, reweight: bool | str, task: Task) -> bool:
    """Tell whether the refits get stand-in weights."""
    last = _separable_last_step(estimator).estimator
    inner = [part for part in parts(last) if hasattr(part, "fit")]
    # With routing, a meta-estimator passes on only what the user has requested.
    is_routed = get_config()["enable_metadata_routing"] and _is_router(last)
    can = is_net(last) or (
        not is_routed and all(has_fit_parameter(p, "sample_weight") for p in inner)
    )
    if reweight == "auto":
        return can and task.gives_probabilities(last)
    if reweight and not can:
        raise ValueError(
            f"reweight=True can't be honoured: {type(last).__name__}, or an estimator "
            "within it, takes no sample_weight. Use reweight='auto'."
        )
    return bool(reweight)


def _is_router(estimator: Any) -> bool:
    try:
        return isinstance(get_routing_for_object(estimator), MetadataRouter)
    except NotImplementedError:  # AdaBoost, for one, takes no metadata with routing.
        return True


def _separable_last_step(estimator: Any) -> LastStep:
    """Find the last step that can be fitted apart from the steps before it."""
    # A subclass, such as imbalanced-learn's, may treat its steps differently.
    return last_step(
        estimator, lambda each: type(each) is Pipeline and each.transform_input is None
    )


def _first_that_suits(
    estimator: Any, needs: Needs, learners: Learners
) -> tuple[str, type[Learner]]:
    types = _TYPES
    if is_net(estimator):
        from p2l_sklearn._learners.nets.learner import NetLearner

        types = {"net": NetLearner}
    is_plain = needs.loss.reads_outputs_alone and not (
        needs.table.params or needs.refit_params or needs.reweights
    )
    for name in filter(types.__contains__, learners):
        learner = types[name]
        if (
            needs.n_classes <= learners[name].get("most_classes", needs.n_classes)
            and (is_plain or not learner.needs_plain_fit)
            and learner.suits(estimator)
        ):
            return name, learner
    return "cold", _cold(needs.task)


def _cold(task: Task) -> type[Learner]:
    return LabelsLearner if isinstance(task, MultiLabel) else ColdLearner


def _cannot_continue(estimator: Any, learner: type[Learner]) -> str:
    cause = (
        "a precomputed kernel, or refit_params for an earlier step, needs cold refits"
        if learner.resumes_from_weights
        else f"{type(final_estimator(estimator)).__name__} is not known to learn from "
        "new rows when it continues from its last fit"
    )
    return (
        f"warm_start=True can't be honoured: {cause}. Use warm_start='auto', or give "
        "your own estimator a warm_start parameter and p2l_warm_start = True."
    )
