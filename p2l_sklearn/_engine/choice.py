"""From the user's settings to a goal and a schedule, before any row is scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from p2l_sklearn._engine.goals import CountFailures, FindThreshold, Goal, MeetTarget
from p2l_sklearn._engine.rehearsal import Pretrain, forecast_size
from p2l_sklearn._engine.schedule import Called, Growing, Schedule, Steady
from p2l_sklearn._engine.split import Split
from p2l_sklearn._record.bounds import target_size

# A fit that finds its threshold refits on this share of its K picks. The rest absorb
# the worst losses of the final model, which lowers the threshold.
_REFITTED_SHARE = 0.4


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked of the loop, with each "auto" still open."""

    level: float  # This fit's share of delta.
    bound: str
    target_risk: float | None
    finds_threshold: bool
    picks_per_round: str | int | Callable[[int], int]
    max_rounds: int | None


def choose(request: Request, split: Split, pretrain: Pretrain) -> tuple[Goal, Schedule]:
    """Settle what is open, from the pretraining rows and n alone."""
    schedule = _schedule(request, split)
    if request.target_risk is not None:
        return _target(request, request.target_risk, split.n), schedule
    if request.bound == "focused":
        forecast = forecast_size(split, pretrain, schedule)
        return CountFailures("focused", forecast), schedule
    return CountFailures(request.bound), schedule


def as_data(choice: Goal | Schedule) -> dict[str, Any]:
    """Write a choice as a plain dict, which a stored model can keep for good."""
    return {"type": type(choice).__name__, **vars(choice)}


def from_data(data: Mapping[str, Any]) -> Any:
    """Rebuild what :func:`as_data` wrote."""
    kinds = CountFailures, MeetTarget, FindThreshold, Steady, Growing, Called
    kind = next(kind for kind in kinds if kind.__name__ == data["type"])
    return kind(**{name: value for name, value in data.items() if name != "type"})


def _target(request: Request, target: float, n: int) -> Goal:
    size = target_size(target, n, request.level)
    if request.finds_threshold:
        return FindThreshold(target, size, int(_REFITTED_SHARE * size))
    return MeetTarget(target, size, max(size - 1, 0))


def _schedule(request: Request, split: Split) -> Schedule:
    choice, max_rounds = request.picks_per_round, request.max_rounds
    if callable(choice):
        return Called(function=choice, max_rounds=max_rounds)
    if choice == "auto":
        # A few picks barely move a model that was fitted on many rows.
        least = max(1, len(split.pretraining) // 500)
        return Growing(least=least, divisor=10, max_rounds=max_rounds)
    return Steady(count=int(choice), max_rounds=max_rounds)
