"""The states of estimators, as pickle and skops stored them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from p2l_sklearn._fit.record import Fit, P2LEstimator, settings_of
from p2l_sklearn._loop.loop import Goal, Schedule
from p2l_sklearn._migrate.hashes import row_hashes_0_2_0
from p2l_sklearn._model import tasks
from p2l_sklearn._model.losses import (
    AbsoluteError,
    ClassLoss,
    LabelLoss,
    Loss,
    OneClass,
)
from p2l_sklearn._model.predictor import Predictor

State = dict[str, Any]


def _own(kind: type[Loss], state: State) -> Loss:
    function = state["function"]
    name = getattr(function, "__name__", type(function).__name__)
    return kind(state["given_name"] or f"loss {name}", state["threshold"], function)


def _built_in(task: tasks.Task, name: str, state: State) -> Loss:
    return replace(task.losses[name], threshold=state["threshold"])


# Each class of loss that was stored, and how its state gives today's loss.
_LOSSES: dict[str, Callable[[State], Loss]] = {
    "Margin": partial(_built_in, tasks.CLASSIFICATION, "margin"),
    "CrossEntropy": partial(_built_in, tasks.CLASSIFICATION, "cross_entropy"),
    "LabelMargin": partial(_built_in, tasks.MULTILABEL, "margin"),
    "LabelCrossEntropy": partial(_built_in, tasks.MULTILABEL, "cross_entropy"),
    "AbsoluteError": partial(_built_in, tasks.REGRESSION, "auto"),
    "QuantileError": partial(_built_in, tasks.REGRESSION, "quantile"),
    "OutlierScore": partial(_built_in, tasks.OUTLIERS, "auto"),
    "OwnLoss": partial(_own, Loss),
    "OwnClassLoss": partial(_own, ClassLoss),
    "OwnLabelLoss": partial(_own, LabelLoss),
    "OneClass": lambda s: OneClass(
        s["inner"].name, None, s["inner"].function, s["label"]
    ),
    "ScaledError": lambda s: AbsoluteError(
        "scaled error", s["threshold"], scales=(s["scale"],), floor=s["floor"]
    ),
    "ScaledErrors": lambda s: AbsoluteError("scaled error", **s),
}
_RECORDS = "AllColumns KernelColumns Choices Fit Loss Predictor"


class _Receiver:
    """Takes the state of a class that is gone. A loss turns into today's at once."""

    def __setstate__(self, state: State) -> None:
        if convert := _LOSSES.get(type(self).__name__):
            loss = convert(state)
            self.__class__, state = type(loss), vars(loss)  # type: ignore[assignment]
        vars(self).update(state)


RECEIVERS = {
    name: type(name, (_Receiver,), {})
    for name in [*_LOSSES, *tasks.TASKS, *_RECORDS.split()]
}


def upgrade(state: State, kind: type[P2LEstimator], task: tasks.Task) -> State:
    """Return a stored estimator's attributes as today's code keeps them."""
    threshold = state.pop("decision_threshold_", None)
    if "_loss" in state and "_seed" in state:
        _from_0_1_0(state, task)
    if "_choices" in state:
        old = _of_0_2_0(state, task)
    elif isinstance(state.get("_fit"), _Receiver):
        old = _of_0_3_0(state.pop("_fit").__dict__)
    if "certificate_" not in state:  # Unfitted, or a later fit raised.
        return state

    settings: Any = kind.__new__(kind)
    vars(settings).update({k: v for k, v in state.items() if k != "_sklearn_version"})
    certificate, predictor = state["certificate_"], old.pop("predictor")
    goal, schedule, n_rows = old.pop("goal"), old.pop("schedule"), old["n_rows"]
    if settings.estimator is None and len(state["history_"]) > 1:
        # The refits used the default base, even after an initial_estimator.
        settings.estimator = predictor.task.default_estimator()
    state["_fit"] = Fit(
        predictor=replace(predictor, region_threshold=certificate.region_threshold),
        certificate=certificate,
        threshold=threshold,
        history=state["history_"],
        settings=settings_of(settings),
        goal=Goal(
            bound=certificate.bound,
            threshold=predictor.loss.threshold,
            most_refitted=goal.get("refitted", goal.get("budget")),
            size=goal.get("size"),
            finds_threshold=predictor.loss.finds_threshold,
        ),
        schedule=Schedule(
            least=schedule.get(
                "function", schedule.get("count", schedule.get("least"))
            ),
            divisor=schedule.get("divisor"),
            doubles_on_errors=schedule.get(
                "doubles_on_errors", schedule.get("hurries")
            ),
            max_rounds=schedule.get("max_rounds"),
            most_picks=schedule.get("most_picks"),
        ),
        pretraining=state["pretrain_set_"],
        certifying=state.get(
            "certifying_set_", np.setdiff1d(np.arange(n_rows), state["pretrain_set_"])
        ),
        picks=state["compression_set_"],
        **old,
    )
    return state


def upgrade_search(state: State) -> State:
    """Give a stored search the parameters that were added since."""
    return {"rank_by": None} | state


def _of_0_3_0(fit: State) -> State:
    old, choices = fit["predictor"], fit["choices"]
    columns, task = getattr(old.columns, "trained_on", None), type(old.task).__name__
    kept = ["n_rows", "sample_rows", "sample_losses", "known_rows"]
    return {
        name: fit[name] for name in [*kept, "labels_fingerprint", "bias_warning"]
    } | {
        "predictor": Predictor(task, old.loss, old.model, columns, old.classes),
        "seed": choices.seed,
        "goal": choices.goal_data,
        "schedule": choices.schedule_data,
        "reweights": choices.reweight,
        "hash_rows": row_hashes_0_2_0 if fit["has_hashes_of_0_2_0"] else None,
    }


def _of_0_2_0(state: State, task: tasks.Task) -> State:
    loss, columns, chosen = map(state.pop, ["_score", "_columns", "_choices"])
    rows, losses = state.pop("_witness", (np.empty(0, dtype=np.intp), np.empty(0)))
    model, classes = state.get("estimator_"), state.get("classes_", np.empty(0))
    return {name: chosen[name] for name in ("seed", "goal", "schedule", "n_rows")} | {
        "predictor": Predictor(task.name, loss, model, columns, classes),
        "reweights": chosen["reweight"],
        "sample_rows": rows,
        "sample_losses": losses,
        "known_rows": state.pop("_known_rows", np.empty(0, dtype=np.uint64)),
        "bias_warning": "".join(state.pop("_bias_warning", [])),
        "hash_rows": row_hashes_0_2_0,
    }


def _from_0_1_0(state: State, task: tasks.Task) -> None:
    """Add what 0.2.0 stored. The choices are unknown, and only a replay reads them."""
    old, seed = state.pop("_loss"), state.pop("_seed")
    if (record := state.get("certificate_")) is None:
        return
    loss = {"threshold": old.threshold if math.isfinite(old.threshold) else None}
    state["_score"] = (
        _own(task.own_loss, loss | {"function": old.function, "given_name": None})
        if callable(old.function)
        else _built_in(task, old.function, loss)
    )
    size = record.compression_size
    state["_choices"] = {
        "seed": seed,
        "goal": {"size": size, "refitted": max(size - 1, 0)}
        if record.target_risk
        else {},
        "schedule": {"least": 1, "divisor": 10, "max_rounds": state["max_rounds"]},
        "reweight": False,
        "n_rows": len(state["pretrain_set_"]) + record.n_samples,
    }
