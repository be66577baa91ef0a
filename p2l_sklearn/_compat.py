"""All that exists only to open the models that older releases pickled.

tests/stored checks it against models that each release's own code writes.
"""

import math
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from p2l_sklearn._data.columns import AllColumns, KernelColumns
from p2l_sklearn._fitted.predictor import Predictor
from p2l_sklearn._fitted.state import Choices, Fit
from p2l_sklearn._tasks.base import Task

State = dict[str, Any]

# Each parameter added since 0.1.0, with the value that a stored estimator gets.
_SHARED = {"pick_budget": None, "reweight": "auto", "loss_name": None}
_ADDED_PARAMETERS = {
    "classifier": _SHARED | {"target_class": None},
    "regressor": _SHARED | {"scale_estimator": None},
}

# The private paths that pickles of 0.1.0 name and that are gone, with today's homes.
# The others are still real: _learners.nets.inputs, _learners.nets.settings,
# _estimators.*, _selection.search, _plots.*, _audit and _errors.
_MOVED = {
    "_core": "",
    "_core.bounds": "_record.bounds",
    "_core.certificate": "_record.certificate",
    "_core.loop": "_engine.loop",
    "_data.adapters": "_models.adapters",
    "_data.constant": "_models.constant",
    "_data.losses": "_compat",
    "_selection.unwrap": "_fitted.unwrap",
}


class Loss:
    """Receives the fields of 0.1.0's ``Loss``, until its estimator is upgraded."""

    function: Any
    threshold: float


def register_old_paths() -> None:
    """Let pickle find the modules that have moved."""
    for old, new in _MOVED.items():
        path = f"p2l_sklearn.{old}"
        sys.modules[path] = (
            import_module(f"p2l_sklearn.{new}") if new else ModuleType(path)
        )


def upgrade(state: State, task: Task) -> State:
    """Return a pickled estimator's attributes as today's code keeps them."""
    state = _ADDED_PARAMETERS.get(task.estimator_type, {}) | state
    if "_loss" in state:
        _from_0_1_0(state, task)
    if "_score" in state:
        _from_0_2_0(state, task)
    return state


def upgrade_search(state: State) -> State:
    """Give a pickled search the parameters that were added since."""
    return {"rank_by": None} | state


def _from_0_2_0(state: State, task: Task) -> None:
    """Gather the private attributes into one record."""
    loss, columns = state.pop("_score"), state.pop("_columns")
    chosen, no_rows = dict(state.pop("_choices")), np.empty(0, dtype=np.intp)
    sample_rows, sample_losses = state.pop("_witness", (no_rows, np.empty(0)))
    known_rows = state.pop("_known_rows", np.empty(0, dtype=np.uint64))
    bias_warning = "".join(state.pop("_bias_warning", []))
    if "certificate_" not in state:  # A later fit raised, and left these behind.
        return
    schedule = dict(chosen.pop("schedule"))
    if "hurries" in schedule:
        schedule["doubles_on_errors"] = schedule.pop("hurries")
    n_rows, certificate = chosen.pop("n_rows"), state["certificate_"]
    state["_fit"] = Fit(
        predictor=Predictor(
            task,
            loss,
            state["estimator_"],
            AllColumns() if columns is None else KernelColumns(columns),
            state.get("classes_", np.empty(0)),
            certificate.region_threshold,
        ),
        certificate=certificate,
        threshold=state["decision_threshold_"],
        history=state["history_"],
        choices=Choices(
            chosen.pop("seed"),
            chosen.pop("goal"),
            schedule,
            chosen.pop("reweight"),
            chosen,
        ),
        n_rows=n_rows,
        pretraining=state["pretrain_set_"],
        certifying=state.get(
            "certifying_set_", np.setdiff1d(np.arange(n_rows), state["pretrain_set_"])
        ),
        picks=state["compression_set_"],
        sample_rows=sample_rows,
        sample_losses=sample_losses,
        known_rows=known_rows,
        has_hashes_of_0_2_0=True,
        bias_warning=bias_warning,
    )


def _from_0_1_0(state: State, task: Task) -> None:
    """Add what 0.2.0 stored: today's type of loss, and the choices."""
    old, seed = state.pop("_loss"), state.pop("_seed")
    if "certificate_" not in state:
        return
    threshold = old.threshold if math.isfinite(old.threshold) else None
    state["_score"] = (
        task.own_loss(threshold, old.function, None)
        if callable(old.function)
        else task.losses[old.function](threshold)
    )
    state["_choices"] = {"seed": seed, **_choices_of_0_1_0(state, old)}


def _choices_of_0_1_0(state: dict[str, Any], loss: Loss) -> dict[str, Any]:
    """Work out what each "auto" meant to 0.1.0, which did not store it."""
    record, rounds = state["certificate_"], state["picks_per_round"]
    size = record.compression_size
    target = {"target": record.target_risk, "size": size}
    if record.target_risk is None:
        goal = {"type": "CountFailures", "bound": record.bound}
    elif loss.threshold == -math.inf:
        goal = {"type": "FindThreshold", **target, "refitted": int(0.4 * size)}
    else:
        goal = {"type": "MeetTarget", **target, "refitted": max(size - 1, 0)}
    schedule: dict[str, Any]
    if callable(rounds):
        schedule = {"type": "Called", "function": rounds}
    elif rounds == "auto":
        least = max(1, len(state["pretrain_set_"]) // 500)
        schedule = {"type": "Growing", "least": least, "divisor": 10}
    else:
        schedule = {"type": "Steady", "count": rounds}
    return {
        "goal": goal,
        "schedule": schedule | {"max_rounds": state["max_rounds"]},
        "reweight": False,
        "splits_groups": False,  # They went to the base alone, as any fit parameter.
        "n_rows": len(state["pretrain_set_"]) + record.n_samples,
        "learners": {"net": {}, "warm": {}, "kernel": {}, "forest": {"renewed": 0.1}},
    }
