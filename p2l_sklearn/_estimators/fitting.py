"""One certified fit of an estimator, from its problem to its certificate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from p2l_sklearn._data.fingerprint import fingerprint
from p2l_sklearn._engine.certify import certify
from p2l_sklearn._engine.choice import Request, as_data, choose
from p2l_sklearn._engine.goals import Claim, CountFailures, Goal, LastPick
from p2l_sklearn._engine.loop import Outcome, Round, run
from p2l_sklearn._estimators.batches import check_row_wise, rounding_slack
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._estimators.scale import with_scale
from p2l_sklearn._estimators.trainee import EstimatorTrainee
from p2l_sklearn._record.certificate import Certificate


class Abandoned(Exception):
    """A search's candidate has made too many picks to win."""


@dataclass(frozen=True)
class Fit:
    """A finished fit."""

    problem: Problem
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
    problem = with_scale(problem)
    split, rounds = problem.split, []
    facts = facts | {
        "unit": split.units.name,
        "caveats": problem.caveats,
        "fingerprint": fingerprint(problem.hashes),
    }
    trainee = EstimatorTrainee(problem, split)
    goal, schedule = choose(request, split, trainee, partial(EstimatorTrainee, problem))

    def follow(entry: Round) -> None:
        on_round(entry)
        rounds.append(entry)
        # Only the open-ended loop has a bound that each round makes worse.
        if to_beat is not None and entry.refit and isinstance(goal, CountFailures):
            so_far = Outcome(rounds, "few_failures", LastPick())
            if _certify(problem, goal, so_far, facts)[1].risk_bound > to_beat:
                raise Abandoned

    outcome = run(trainee, split.certifying, goal, schedule, follow)
    trainee.check_fitted()
    with trainee.guarded():
        check_row_wise(problem, trainee)
    outcome = allowing_for_rounding(problem, trainee, goal, outcome)
    choices = {
        "seed": problem.seed,
        "n_rows": len(problem.table.y),
        "goal": as_data(goal),
        "schedule": as_data(schedule),
        "reweight": problem.reweights,
        **problem.constants,
        "learners": problem.templates.learner.stored,
    }
    return Fit(
        problem, trainee, outcome, *_certify(problem, goal, outcome, facts), choices
    )


def allowing_for_rounding(
    problem: Problem, trainee: EstimatorTrainee, goal: Goal, outcome: Outcome
) -> Outcome:
    """Raise the K-th pick's loss by what another batch could add to it."""
    if not goal.has_fixed_size:
        return outcome
    with trainee.guarded():
        slack = rounding_slack(problem, trainee, outcome)
    fails, loss = outcome.last_pick
    return outcome._replace(last_pick=LastPick(fails, loss + slack))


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
