"""From the user's settings to a goal and a schedule, before any row is scored.

The tuning here decides how good a certificate is, never whether it holds.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from p2l_sklearn._engine import forecast, goals
from p2l_sklearn._engine.loop import Trainee
from p2l_sklearn._engine.schedule import Called, Growing, Schedule, Steady
from p2l_sklearn._engine.split import Split
from p2l_sklearn._record.bounds import target_size

# A fit that finds its threshold refits on this share of its K picks. The rest absorb
# the worst losses of the final model, which lowers the threshold.
_REFITTED_SHARE = 0.4
_THRESHOLD_ROUNDS = 6

# On noisy data each refit makes new errors, so only a few are made, and fewer still if
# they are cold. Data is noisy if the pretrained model fails some share of its own rows,
# and that share of the certifying rows is at least some count. These are the pairs.
_NOISY_COUNT = 100
_NOISY = [(0.03, _NOISY_COUNT), (0.01, 2000)]
_NOISY_ROUNDS, _NOISY_ROUNDS_COLD = 3, 2
# An overfitted model fails none of its own rows. For that case, refits also stop once
# this share of the certifying rows is picked, but never before this many picks.
_MOST_PICKED, _MOST_PICKED_COLD, _ALWAYS_ALLOWED = 0.15, 0.08, 40

# An automatic budget is this share of the failures that the pretraining rows forecast.
# It is 0 where the risk is so high that refits can't learn from them.
_BUDGET_SHARE, _HOPELESS_RISK = 0.4, 0.15
_LARGE_BUDGET = 100  # It is spent in one round, and a smaller one in two.


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked of the loop, with each "auto" still open."""

    level: float  # This fit's share of delta.
    bound: str
    target_risk: float | None
    finds_threshold: bool
    picks_per_round: str | int | Callable[[int], int]
    pick_budget: str | int | None
    max_rounds: int | None
    refits_cold: bool = False  # Whether each refit starts from scratch.
    refits_are_slow: bool = False  # Whether each costs much of a whole fit.
    gains_from_budget: bool = True  # Whether a few picks can improve such a model.


def choose(
    request: Request, split: Split, pretrained: Trainee, pretrain: forecast.Pretrain
) -> tuple[goals.Goal, Schedule]:
    """Settle what is open, from the pretraining rows and n alone."""
    if request.target_risk is not None:
        return _with_target(request, request.target_risk, split, pretrained, pretrain)
    if request.pick_budget is not None:
        return _with_budget(request, split, pretrained, pretrain)
    schedule = _schedule(
        request, lambda: _open_ended(request, split, pretrained, pretrain)
    )
    if request.bound == "focused":
        size = forecast.forecast_size(split, pretrain, schedule)
        return goals.CountFailures("focused", size), schedule
    return goals.CountFailures(request.bound), schedule


def as_data(choice: goals.Goal | Schedule) -> dict[str, Any]:
    """Write a choice as a plain dict, which a stored model can keep for good."""
    return {"type": type(choice).__name__, **vars(choice)}


def from_data(data: Mapping[str, Any]) -> Any:
    """Rebuild what :func:`as_data` wrote."""
    schedules = {kind.__name__: kind for kind in Schedule.__subclasses__()}
    kind = schedules.get(data["type"]) or getattr(goals, data["type"])
    return kind(**{name: value for name, value in data.items() if name != "type"})


def _with_target(
    request: Request,
    target: float,
    split: Split,
    pretrained: Trainee,
    pretrain: forecast.Pretrain,
) -> tuple[goals.Goal, Schedule]:
    size, budget = target_size(target, split.n, request.level), request.pick_budget
    if budget is None and not request.finds_threshold:
        schedule = _schedule(
            request, lambda: _open_ended(request, split, pretrained, pretrain)
        )
        return goals.MeetTarget(target, size, max(size - 1, 0)), schedule
    wanted = int(_REFITTED_SHARE * size if budget in (None, "auto") else budget or 0)
    refitted = max(min(wanted, size - 1), 0)
    kind = goals.FindThreshold if request.finds_threshold else goals.MeetTarget
    rounds = _THRESHOLD_ROUNDS if budget is None else _budget_rounds(refitted)
    schedule = _schedule(request, lambda: _in_rounds(refitted, rounds, request))
    return kind(target, size, refitted, is_budgeted=budget is not None), schedule


def _with_budget(
    request: Request, split: Split, pretrained: Trainee, pretrain: forecast.Pretrain
) -> tuple[goals.Goal, Schedule]:
    wanted = request.pick_budget
    if wanted == "auto":
        wanted = _automatic_budget(request, split, pretrained, pretrain)
    budget = min(int(wanted or 0), split.n - 1)
    schedule = _schedule(
        request, lambda: _in_rounds(budget, _budget_rounds(budget), request)
    )
    return goals.SpendBudget(schedule.picks_allowed(budget)), schedule


def _automatic_budget(
    request: Request, split: Split, pretrained: Trainee, pretrain: forecast.Pretrain
) -> int:
    if not request.gains_from_budget:
        return 0
    if forecast.share_of_own_rows_failed(split, pretrained) >= _HOPELESS_RISK:
        return 0  # New rows will fare no better, so save the forecast's fit.
    risk = forecast.forecast_share_failed(split, pretrain) or 0.0
    return round(_BUDGET_SHARE * risk * split.n) if risk < _HOPELESS_RISK else 0


def _open_ended(
    request: Request, split: Split, pretrained: Trainee, pretrain: forecast.Pretrain
) -> Schedule:
    """Return a few large rounds for noisy data, and else rounds that start small."""
    n, m = split.n, len(split.pretraining_units)
    is_large = n >= 2 * _NOISY_COUNT
    rounds = _NOISY_ROUNDS_COLD if request.refits_cold else _NOISY_ROUNDS
    share = forecast.share_of_own_rows_failed(split, pretrained) if is_large else 0.0
    if _is_noisy(share, n):
        count = round(share * n / (rounds + 1))
        return Steady(count=count, most_picks=rounds * count)
    most_picks = None  # With few pretraining rows, the model learns mostly from picks.
    if 2 * m >= n:
        most = _MOST_PICKED_COLD if request.refits_cold else _MOST_PICKED
        most_picks = max(_ALWAYS_ALLOWED, round(most * n))
    if most_picks and is_large and request.refits_are_slow:
        # One trial fit shows whether many small rounds would only reach that limit.
        risk = forecast.forecast_share_failed(split, pretrain) or 0.0
        if risk * n >= max(_NOISY_COUNT, most_picks):
            return Steady(
                count=math.ceil(most_picks / _NOISY_ROUNDS_COLD), most_picks=most_picks
            )
    return Growing(
        least=max(1, m // 500),  # Fewer barely move a model fitted on so many rows.
        divisor=3 if request.refits_cold else 10,
        doubles_on_errors=m > 0,
        most_picks=most_picks,
    )


def _is_noisy(share_failed: float, n: int) -> bool:
    return any(
        share_failed >= share and share_failed * n >= count for share, count in _NOISY
    )


def _budget_rounds(budget: int) -> int:
    return 1 if budget >= _LARGE_BUDGET else 2


def _in_rounds(picks: int, rounds: int, request: Request) -> Schedule:
    if request.max_rounds:
        rounds = min(rounds, request.max_rounds)
    return Steady(count=max(1, math.ceil(picks / rounds)))


def _schedule(request: Request, automatic: Callable[[], Schedule]) -> Schedule:
    choice, max_rounds = request.picks_per_round, request.max_rounds
    if callable(choice):
        return Called(function=choice, max_rounds=max_rounds)
    if choice == "auto":
        return replace(automatic(), max_rounds=max_rounds)
    return Steady(count=int(choice), max_rounds=max_rounds)
