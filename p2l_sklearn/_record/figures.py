"""From a record's facts to its bounds."""

from collections.abc import Callable
from typing import Any

from p2l_sklearn._record import focused
from p2l_sklearn._record.bounds import holdout_bound, risk_bound, share_of
from p2l_sklearn._record.budget import budget_level
from p2l_sklearn._record.record import Record


def figures(record: Record) -> dict[str, Any]:
    """Return the fields that follow from the others."""
    delta = share_of(record.delta, record.n_candidates)
    bound, note = record.bound, record.note
    if bound == "focused" and (why := focused.obstacle(record.forecast, delta)):
        bound, note = "one-sided", f"The one-sided bound is used: {why}."
    figure = TABLES[bound](record, record.compression_size, record.n_samples, delta)
    covered = 1.0 if record.region_threshold is None else figure
    return {
        "bound": bound,
        "note": note,
        "risk_bound": 1.0 if record.last_pick_passes is False else figure,
        "miscoverage_bound": covered if record.region else None,
    }


def _two_sided(_: Record, k: int, n: int, delta: float) -> float:
    return risk_bound(k, n, delta)


def _one_sided(_: Record, k: int, n: int, delta: float) -> float:
    return risk_bound(k, n, delta, bound="one-sided")


def _focused(record: Record, k: int, n: int, delta: float) -> float:
    assert record.forecast is not None
    return focused.focused_bound(k, n, delta, record.forecast)


def _budget(record: Record, k: int, n: int, delta: float) -> float:
    assert record.pick_budget is not None
    return holdout_bound(k, n, budget_level(record.pick_budget, n, delta))


def _binomial(_: Record, k: int, n: int, delta: float) -> float:
    # k is the size fixed in advance, never the number of failures that turned up.
    return holdout_bound(k - 1, n, delta) if k else 1.0


TABLES: dict[str, Callable[[Record, int, int, float], float]] = {
    "two-sided": _two_sided,
    "one-sided": _one_sided,
    "focused": _focused,
    "budget": _budget,
    "binomial": _binomial,
}
