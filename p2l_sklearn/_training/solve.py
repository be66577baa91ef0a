"""One run of the engine, from pretraining to the certificate.

The estimators and ``pick_to_learn`` share it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from p2l_sklearn._engine.certify import certify
from p2l_sklearn._engine.choice import Request, choose
from p2l_sklearn._engine.goals import Claim, CountFailures, Goal, LastPick
from p2l_sklearn._engine.loop import Outcome, Round, Trainee, run
from p2l_sklearn._engine.ranking import Positions
from p2l_sklearn._engine.schedule import Schedule
from p2l_sklearn._engine.split import Split
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._record.certificate import Certificate


class CheckedTrainee(Trainee, Protocol):
    """A trainee that can also vouch for its final model."""

    @property
    def trained_on(self) -> Positions:
        """The rows of the current model. They lack any picks whose refit raised."""

    def check_result(self) -> None:
        """Raise if the final model can't be certified."""

    def rounding_allowance(self, picks: Positions, loss: float) -> float:
        """Return what another batch could add to the last pick's loss."""


T = TypeVar("T", bound=CheckedTrainee)


class Abandoned(Exception):
    """A search's candidate has made too many picks to win."""


@dataclass(frozen=True)
class Solution(Generic[T]):
    """A finished run."""

    trainee: T
    goal: Goal
    schedule: Schedule
    outcome: Outcome
    claim: Claim
    certificate: Certificate


def solve(
    pretrain: Callable[[Split], T],
    split: Split,
    loss: Loss,
    request: Request,
    facts: dict[str, Any],
    on_round: Callable[[Round], None] = lambda _: None,
    to_beat: float = math.inf,
) -> Solution[T]:
    """Pretrain, run the loop and certify. ``facts`` go into the certificate.

    Raise :class:`Abandoned` once the picks so far rule out a bound of ``to_beat``.
    """
    trainee = pretrain(split)
    goal, schedule = choose(request, split, trainee, pretrain)
    rounds: list[Round] = []

    def certificate_for(claim: Claim, outcome: Outcome) -> Certificate:
        return certify(
            claim,
            outcome,
            region=loss.region(goal.has_fixed_size),
            failure=loss.failure(claim.threshold),
            n_trained=int(np.isin(outcome.picks, trainee.trained_on).sum()),
            n_samples=split.n,
            unit=split.units.name,
            **facts,
        )

    def follow(entry: Round) -> None:
        on_round(entry)
        rounds.append(entry)
        # Only the open-ended loop has a bound that each round makes worse.
        if to_beat < 1 and entry.refit and isinstance(goal, CountFailures):
            so_far = Outcome(rounds, "few_failures", LastPick())
            claim = goal.claim(so_far.last_pick, loss.threshold)
            if certificate_for(claim, so_far).risk_bound > to_beat:
                raise Abandoned

    outcome = run(trainee, split.certifying, goal, schedule, follow)
    trainee.check_result()
    claim = final_claim(trainee, goal, outcome, loss)
    return Solution(
        trainee, goal, schedule, outcome, claim, certificate_for(claim, outcome)
    )


def final_claim(
    trainee: CheckedTrainee, goal: Goal, outcome: Outcome, loss: Loss
) -> Claim:
    """Return the goal's claim. A loss that becomes a threshold is raised a little."""
    fails, last_loss = outcome.last_pick
    if goal.has_fixed_size and last_loss < math.inf:
        last_loss += trainee.rounding_allowance(outcome.picks, last_loss)
    return goal.claim(LastPick(fails, last_loss), loss.threshold)
