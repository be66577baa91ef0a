"""The compatibility layer: all that exists only to open what older releases stored.

tests/stored checks it against models that each release's own code writes.
"""

import math
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from p2l_sklearn._scores.choice import choose_score

# Each parameter added since 0.1.0, with the value that a stored estimator gets.
_SHARED = {"pick_budget": None, "reweight": "auto", "loss_name": None}
_ADDED_PARAMETERS = {
    "classifier": _SHARED | {"target_class": None},
    "regressor": _SHARED | {"scale_estimator": None},
}

# The private paths that pickles of 0.1.0 name and that are gone, with today's homes.
# The others are still real: _data.adapters, _data.constant, _learners.nets.inputs,
# _learners.nets.settings, _estimators.*, _selection.*, _plots.*, _audit and _errors.
_MOVED = {
    "_core": {},
    "_core.bounds": dict.fromkeys(
        ["risk_bound", "holdout_bound", "change_of_compression_bounds"],
        "_record.bounds",
    ),
    "_core.certificate": {"Certificate": "_record.certificate"},
    "_core.loop": {"Round": "_engine.loop"},
    "_data.losses": {"Loss": "_compat"},
}


class Loss:
    """Receives the fields of 0.1.0's ``Loss``, until its estimator is upgraded."""

    function: Any
    threshold: float
    classifies: bool


def register_old_paths() -> None:
    """Let pickle find the modules that have moved."""
    for path, homes in _MOVED.items():
        module = sys.modules[f"p2l_sklearn.{path}"] = ModuleType(f"p2l_sklearn.{path}")
        for name, home in homes.items():
            setattr(module, name, getattr(import_module(f"p2l_sklearn.{home}"), name))


def upgrade(state: dict[str, Any], classifies: bool) -> dict[str, Any]:
    """Return a pickled estimator's attributes as today's code keeps them."""
    state = _ADDED_PARAMETERS["classifier" if classifies else "regressor"] | state
    if "_loss" in state:
        loss, seed = state.pop("_loss"), state.pop("_seed")
        threshold = loss.threshold if math.isfinite(loss.threshold) else None
        state["_score"] = choose_score(
            _SHARED | {"loss": loss.function, "decision_threshold": threshold},
            classifies,
        )
        state["_bias_warning"] = []
        state["_choices"] = {"seed": seed, **_choices_of_0_1_0(state, loss)}
    return state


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
