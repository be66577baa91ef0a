"""Replaying a fit from its pretraining rows and picks alone."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import n_rows
from p2l_sklearn._engine.goals import Goal
from p2l_sklearn._engine.loop import Outcome, Round, run
from p2l_sklearn._engine.ranking import Floats, Positions, RowLosses, round_up
from p2l_sklearn._fitted.state import Fit
from p2l_sklearn._fitted.unwrap import Unwrapped, unwrap
from p2l_sklearn._fitted.verify import (
    RELATIVE_TOLERANCE,
    are_same_rows,
    differ,
    first_differing_row,
    rounding_tolerance,
)
from p2l_sklearn._training.held_warnings import holding_warnings
from p2l_sklearn._training.problem import Problem, make_problem
from p2l_sklearn._training.scale import with_scale
from p2l_sklearn._training.solve import final_claim
from p2l_sklearn._training.stored_losses import WithStoredLosses
from p2l_sklearn._training.trainee import EstimatorTrainee
from p2l_sklearn._validation.fit_params import FitArguments

_OTHER_ROWS = (
    "These are not the rows that were fitted, in their order: the certificate's "
    "fingerprint differs."
)


@dataclass(frozen=True)
class ReplayResult:
    """What :func:`replay` found. It is truthy if rows, picks and outputs agree.

    Attributes
    ----------
    picks_agree : bool
        The replay made the same picks, with the same losses, and no other row
        should have been picked.
    predictions_agree : bool
        The replayed model and ``estimator_`` give the same outputs on X.
    first_differing_pick : int or None
        An index into ``compression_set_``. It is that array's length if a row that
        is not in it should have been picked.
    first_differing_row : int or None
        The first position in X where the outputs differ.
    message : str
        The finding, in words.
    rows_agree : bool or None
        X and y match the certificate's fingerprint. None for a model of release
        0.1.0, which has none.
    """

    picks_agree: bool
    predictions_agree: bool
    first_differing_pick: int | None
    first_differing_row: int | None
    message: str
    rows_agree: bool | None = None

    def __bool__(self) -> bool:
        agree = self.picks_agree and self.predictions_agree
        return agree and self.rows_agree is not False

    def __str__(self) -> str:
        return self.message


def replay(model: Any, X: Any, y: Any = None, **fit_params: Any) -> ReplayResult:
    """Audit a fit: redo it from its pretraining rows and picks alone.

    If no other row had any influence, the replay makes the same picks and ends in
    the same model. The other rows are then scored once, to check that none of them
    should have been picked.

    Parameters
    ----------
    model : estimator
        Anything that :func:`get_certificate` takes. It is not changed.
    X, y : array-like
        The rows that it was fitted on, in the same order. An outlier detector needs
        no y.
    **fit_params
        What else the P2L estimator's ``fit`` was given, ``groups`` and ``seen`` too.

    Returns
    -------
    ReplayResult

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from p2l_sklearn import P2LClassifier, replay
    >>> X, y = load_digits(return_X_y=True)
    >>> model = P2LClassifier().fit(X, y)
    >>> bool(replay(model, X, y)), bool(replay(model, X, y[::-1]))
    (True, False)
    """
    found = unwrap(model)
    fit, goal = found.fit, found.fit.choices.goal
    with holding_warnings():  # The fit has shown them.
        problem = _stored_problem(found, X, y, fit_params)
        split, table = problem.split.keeping(fit.picks), problem.table
        trainee = EstimatorTrainee(problem, split)
        tolerance = rounding_tolerance(fit, table.X, table.y)
        tolerant = WithStoredLosses(
            trainee, fit.history, problem.loss.threshold, tolerance
        )
        outcome = run(tolerant, split.certifying, goal, fit.choices.schedule)
        pick, why = _first_differing_pick(fit, outcome.history)
        if pick is None:
            others = np.setdiff1d(problem.split.certifying, fit.picks)
            scored = _lowered(trainee.losses(others), problem.loss.threshold, tolerance)
            pick, why = _first_overlooked(goal, outcome, others, scored)
        claim = final_claim(trainee, goal, outcome, problem.loss)
        replayed = trainee.predictor(claim.threshold, claim.region_threshold)
        row = first_differing_row(fit.predictor, replayed, table.X, table.y)
    rows_agree = are_same_rows(fit, table.X, table.y)
    findings = [
        _OTHER_ROWS if rows_agree is False else "",
        why,
        "" if row is None else f"The models first differ on row {row}.",
    ]
    return ReplayResult(
        picks_agree=pick is None,
        predictions_agree=row is None,
        first_differing_pick=pick,
        first_differing_row=row,
        message=" ".join(filter(None, findings))
        or f"The replay agrees on all {len(fit.picks)} picks and on every prediction.",
        rows_agree=rows_agree,
    )


def _stored_problem(
    found: Unwrapped, X: Any, y: Any, fit_params: dict[str, Any]
) -> Problem:
    fit, params = found.fit, dict(fit_params)
    if (count := n_rows(X)) not in (None, fit.n_rows):
        raise ValueError(
            f"X has {count} rows, but the model was fitted on {fit.n_rows}. "
            "Pass the same rows, in the same order."
        )
    groups = params.pop("groups", None) if fit.choices.tuning["splits_groups"] else None
    seen = params.pop("seen", None)
    arguments = FitArguments(found.transformed(X), y, groups, seen, params)
    problem = make_problem(found.estimator, arguments, fit.choices)
    if problem.split.units.name != fit.certificate.unit or not np.array_equal(
        problem.split.pretraining, fit.pretraining
    ):
        raise ValueError(
            "pretrain_set_ is not the split that the stored seed and parameters give. "
            "Pass the groups and seen that fit had. If it had none, the model was "
            "changed after its fit, so fit it again."
        )
    return with_scale(problem)


def _first_differing_pick(fit: Fit, history: list[Round]) -> tuple[int | None, str]:
    stored = fit.picks.tolist()
    replayed = [row for entry in history for row in entry.picks]
    losses, new_losses = _losses(fit.history), _losses(history)
    differs = differ(losses[: len(new_losses)], new_losses[: len(losses)])
    for index, (was, now) in enumerate(zip_longest(stored, replayed)):
        if was != now:
            return index, f"Pick {index} was row {was}, but the replay gives {now}."
        if index >= len(differs) or differs[index]:
            return index, (
                f"Pick {index}, row {was}, has another loss in the replay: the data "
                "changed, or the loss or the model depends on other rows."
            )
    if len(stored) != fit.certificate.compression_size:
        return len(stored), "The certificate counts another number of picks."
    return None, ""


def _lowered(scored: RowLosses, threshold: float | None, by: float) -> RowLosses:
    """Give each row the benefit of the doubt that rounding leaves."""
    fails, losses = scored.fails, scored.losses - by
    if threshold is not None:
        fails = fails & ~((scored.losses > threshold) & (losses <= threshold))
    return RowLosses(fails, losses)


def _first_overlooked(
    goal: Goal, outcome: Outcome, rows: Positions, scored: RowLosses
) -> tuple[int | None, str]:
    """Find a row that was not picked, though it outranks where the picks ended."""
    overlooked = goal.rank(scored).fails
    if goal.has_fixed_size:
        fails, loss = outcome.last_pick
        is_larger = round_up(scored.losses) > loss + RELATIVE_TOLERANCE * abs(loss)
        overlooked = overlooked & is_larger if fails else overlooked | is_larger
    if not overlooked.any():
        return None, ""
    return len(outcome.picks), (
        f"Row {rows[overlooked].min()} should have been picked, and was not: the data "
        "changed, or the loss depends on other rows."
    )


def _losses(history: list[Round]) -> Floats:
    return np.array([loss for entry in history for loss in entry.losses])
