"""Checking the settings of the loop, for the estimators and ``pick_to_learn`` alike."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np


def _is_count(value: Any, least: int = 0) -> bool:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    return bool(is_integer and value >= least)


def _is_number(value: Any) -> bool:
    return (
        isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    )


def _is_probability(value: Any) -> bool:
    return bool(_is_number(value) and 0 < value < 1)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def is_among(value: Any, *names: str) -> bool:
    """Tell whether a value of any type is one of these names."""
    return isinstance(value, str) and value in names


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(
        ["decision_threshold", "threshold"],
        (lambda v: v is None or _is_number(v), "a finite number or None"),
    ),
    "target_risk": (
        lambda v: v is None or _is_probability(v),
        "a number strictly between 0 and 1, such as 0.1 for 10%, or None",
    ),
    "delta": (
        _is_probability,
        "a number strictly between 0 and 1, such as 0.05 for 95% confidence",
    ),
    "bound": (
        lambda v: is_among(v, "two-sided", "one-sided", "focused"),
        "'two-sided', 'one-sided' or 'focused'",
    ),
    "pretrain_size": (
        lambda v: _is_count(v) or (_is_number(v) and 0 <= v < 1),
        "a share from 0 up to but not including 1, or a whole number of rows, "
        "so that some certifying rows are left",
    ),
    "picks_per_round": (
        lambda v: is_among(v, "auto") or _is_count(v, 1) or callable(v),
        "'auto', an integer of 1 or more, or a function of the picks made",
    ),
    "pick_budget": (
        lambda v: v is None or is_among(v, "auto") or _is_count(v),
        "an integer of 0 or more, 'auto' or None",
    ),
    "loss_name": (lambda v: v is None or (isinstance(v, str) and v != ""), "a text"),
    "max_rounds": (
        lambda v: v is None or _is_count(v),
        "an integer of 0 or more, or None",
    ),
    **dict.fromkeys(
        ["warm_start", "reweight"],
        (lambda v: _is_flag(v) or is_among(v, "auto"), "'auto', True or False"),
    ),
    "refit_params": (
        lambda v: v is None or isinstance(v, dict),
        "a dict of the estimator's parameters, or None",
    ),
    "shuffle": (_is_flag, "True or False"),
    "random_state": (
        lambda v: v is None or _is_count(v) or isinstance(v, np.random.RandomState),
        "an integer of 0 or more, a RandomState or None",
    ),
    "verbose": (lambda v: _is_count(v) or _is_flag(v), "an integer of 0 or more"),
}


def check_settings(params: Mapping[str, Any]) -> None:
    """Raise an error that names the first wrong setting and its remedy."""
    for name, (is_valid, expected) in _RULES.items():
        if name in params and not is_valid(params[name]):
            raise ValueError(f"{name}={params[name]!r} is not valid. Use {expected}.")
