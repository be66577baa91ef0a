"""Choosing how an estimator is refitted. The choice never looks at the rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from p2l_sklearn._data.outputs import final_step
from p2l_sklearn._data.table import Table
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.cold import ColdLearner
from p2l_sklearn._learners.forest import ForestLearner
from p2l_sklearn._learners.kernel import KernelLearner
from p2l_sklearn._learners.parts import is_net, parts
from p2l_sklearn._learners.pipeline import PipelineLearner
from p2l_sklearn._learners.repeated import RepeatingLearner
from p2l_sklearn._learners.warm import WarmLearner
from p2l_sklearn._scores.base import Score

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

    make: Callable[[Score], Learner]
    resumes: bool
    stored: Learners  # Gives this choice again, as ``learners``.
    is_cold: bool = True  # Whether no way of resuming suits the estimator.


class Needs(NamedTuple):
    """What a fit asks of its learner."""

    warm_start: bool | str
    refit_params: dict[str, Any]
    table: Table
    score: Score
    reweights: bool
    n_classes: int  # Among the pretraining rows.


def choose_learner(estimator: Any, needs: Needs, learners: Learners) -> LearnerChoice:
    """Return the first of these learners that is known to be right, or the cold one."""
    warm_start, changes, table, score, reweights, n_classes = needs
    last, prefix, depth = _opened(estimator)
    if is_net(final_step(last)) and not is_net(last) and warm_start in ("auto", False):
        from p2l_sklearn._learners.nets.step import NetAtEndLearner

        return LearnerChoice(NetAtEndLearner, resumes=False, stored={})
    can_resume = not table.pairwise and all(key.startswith(prefix) for key in changes)
    is_plain = score.reads_outputs_alone and not (table.params or changes or reweights)
    learners = {
        name: settings
        for name, settings in learners.items()
        if n_classes <= settings.get("most_classes", n_classes)
    }
    name, kind = _first_that_suits(last, is_plain, learners)
    if warm_start not in ("auto", False) and not (can_resume and kind.kind == "warm"):
        raise ValueError(_cannot_continue(estimator, kind))
    is_cold = kind.kind == "cold"
    resumes = bool(warm_start) and can_resume and not is_cold
    # A net needs its learner to convert X and y, and weights must reach the last step.
    if not (resumes or is_net(last) or reweights):
        return LearnerChoice(ColdLearner, False, {}, is_cold)
    settings = dict(learners.get(name, {}))
    settings.pop("most_classes", None)
    if warm_start != "auto" or changes:  # The user has said how to continue.
        settings.pop("restarts_mlp_at", None)
    make: Callable[[Score], Learner] = partial(kind, **settings)
    for _ in range(depth):
        make = partial(PipelineLearner, make_last=make)
    return LearnerChoice(make, resumes, {name: settings}, is_cold)


def choose_reweighting(estimator: Any, reweight: bool | str, classifies: bool) -> bool:
    """Tell whether the refits get stand-in weights."""
    last = _opened(estimator)[0]
    inner = [part for part in parts(last) if hasattr(part, "fit")]
    # With routing, a meta-estimator passes on only what the user has requested.
    is_routed = get_config()["enable_metadata_routing"] and _is_router(last)
    can = is_net(last) or (
        not is_routed and all(has_fit_parameter(p, "sample_weight") for p in inner)
    )
    if reweight == "auto":
        return bool(can and classifies and hasattr(last, "predict_proba"))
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


def _opened(estimator: Any) -> tuple[Any, str, int]:
    """Return the last step that can be fitted apart, its prefix, and its depth."""
    last, prefix, depth = estimator, "", 0
    # A subclass, such as imbalanced-learn's, may treat its steps differently.
    while type(last) is Pipeline and last.transform_input is None:
        name, last = last.steps[-1]
        prefix, depth = f"{prefix}{name}__", depth + 1
    return last, prefix, depth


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
