"""One certified fit of an estimator, from its problem to its certificate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from p2l_sklearn._engine.certify import certify
from p2l_sklearn._engine.choice import Request, as_data, choose
from p2l_sklearn._engine.goals import Claim, Goal, LastPick
from p2l_sklearn._engine.loop import Outcome, Round, run
from p2l_sklearn._estimators.batches import check_row_wise, rounding_slack
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._estimators.trainee import EstimatorTrainee
from p2l_sklearn._record.certificate import Certificate


class Abandoned(Exception):
    """A search's candidate has made too many picks to win."""


@dataclass(frozen=True)
class Fit:
    """A finished fit."""

    trainee: EstimatorTrainee
    outcome: Outcome
    claim: Claim
    certificate: Certificate
    choices: dict[str, Any]  # What each "auto" resolved to, as plain data.


def solve(
    problem: Problem,
    request: Request,
    facts: dict[str, Any],
    on_round: Callable[[Round], None],
    to_beat: float | None,
) -> Fit:
    """Run the engine. Give up once the picks so far rule out a bound of to_beat."""
    split, rounds = problem.split, []
    goal, schedule = choose(request, split, partial(EstimatorTrainee, problem))

    def follow(entry: Round) -> None:
        on_round(entry)
        rounds.append(entry)
        if to_beat is not None and entry.refit is not None:
            so_far = Outcome(rounds, "few_failures", LastPick())
            if _certify(problem, goal, so_far, facts)[1].risk_bound > to_beat:
                raise Abandoned

    trainee = EstimatorTrainee(problem, split)
    outcome = run(trainee, split.certifying, goal, schedule, follow)
    trainee.check_fitted()
    with trainee.seeded():
        check_row_wise(problem, trainee)
        if goal.has_fixed_size:
            fails, loss = outcome.last_pick
            last = LastPick(fails, loss + rounding_slack(problem, trainee, outcome))
            outcome = outcome._replace(last_pick=last)
    choices = {
        "seed": problem.seed,
        "goal": as_data(goal),
        "schedule": as_data(schedule),
        "learners": problem.templates.learner.stored,
    }
    return Fit(trainee, outcome, *_certify(problem, goal, outcome, facts), choices)


def _certify(
    problem: Problem, goal: Goal, outcome: Outcome, facts: dict[str, Any]
) -> tuple[Claim, Certificate]:
    score = problem.score
    claim = goal.claim(outcome.last_pick, score.threshold)
    return claim, certify(
        claim,
        outcome,
        region=score.region(goal.has_fixed_size),
        failure=score.failure(claim.threshold),
        n_samples=problem.split.n,
        **facts,
    )
