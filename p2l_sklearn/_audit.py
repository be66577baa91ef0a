"""Replaying a fit from its pretraining rows and picks alone."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from p2l_sklearn._data.fingerprint import fingerprint
from p2l_sklearn._data.rows import chunks, n_rows, where_possible
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.choice import from_data
from p2l_sklearn._engine.goals import Goal
from p2l_sklearn._engine.loop import Outcome, Round, run
from p2l_sklearn._engine.ranking import Floats, Positions, Scores, round_up
from p2l_sklearn._estimators.base import BaseP2L
from p2l_sklearn._estimators.fitting import allowing_for_rounding
from p2l_sklearn._estimators.problem import Data, Problem
from p2l_sklearn._estimators.relay import holding_warnings
from p2l_sklearn._estimators.scale import with_scale
from p2l_sklearn._estimators.trainee import EstimatorTrainee
from p2l_sklearn._estimators.witness import TOLERANCE, differ
from p2l_sklearn._selection.unwrap import unwrap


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


def replay(model: Any, X: Any, y: Any, **fit_params: Any) -> ReplayResult:
    """Audit a fit: redo it from its pretraining rows and picks alone.

    If no other row had any influence, the replay makes the same picks and ends in
    the same model. The other rows are then scored once, to check that none of them
    should have been picked.

    Parameters
    ----------
    model : estimator
        Anything that :func:`get_certificate` takes. It is not changed.
    X, y : array-like
        The rows that it was fitted on, in the same order.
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
    estimator, X = found.estimator, found.transformed(X)
    with holding_warnings():  # The fit has shown them.
        problem = _stored_problem(estimator, X, y, fit_params)
        goal, schedule = (
            from_data(estimator._choices[c]) for c in ("goal", "schedule")
        )
        picks = estimator.compression_set_
        split = problem.split.keeping(picks)
        trainee = EstimatorTrainee(problem, split)
        outcome = run(trainee, split.certifying, goal, schedule)
        pick, why = _first_differing_pick(estimator, outcome.history)
        if pick is None:
            others = np.setdiff1d(problem.split.certifying, picks)
            scores = trainee.score(others, in_full=True)
            pick, why = _first_overlooked(goal, outcome, others, scores)
        threshold = _threshold(problem, trainee, goal, outcome)
        replayed = problem.score.final_model(trainee.model(), threshold)
        row = _first_differing_row(
            estimator, problem.table, replayed, trainee.trained_on
        )
    stored = estimator.certificate_.fingerprint
    rows_agree = None if stored is None else stored == fingerprint(problem.hashes)
    findings = [
        "These are not the rows that were fitted, in their order: the certificate's "
        "fingerprint differs." * (rows_agree is False),
        why,
        "" if row is None else f"The models first differ on row {row}.",
    ]
    return ReplayResult(
        picks_agree=pick is None,
        predictions_agree=row is None,
        first_differing_pick=pick,
        first_differing_row=row,
        message=" ".join(filter(None, findings))
        or f"The replay agrees on all {len(picks)} picks and on every prediction.",
        rows_agree=rows_agree,
    )


def _stored_problem(
    estimator: BaseP2L, X: Any, y: Any, fit_params: dict[str, Any]
) -> Problem:
    choices, certificate = estimator._choices, estimator.certificate_
    params = dict(fit_params)
    groups = params.pop("groups", None) if choices["splits_groups"] else None
    data = Data(X, y, groups, params.pop("seen", None), params)
    count = choices["n_rows"]
    if n_rows(y) not in (None, count):
        raise ValueError(
            f"X has {n_rows(y)} rows, but the model was fitted on {count}. "
            "Pass the same rows, in the same order."
        )
    problem = estimator._problem(
        data, choices, random_state=choices["seed"], reweight=choices["reweight"]
    )
    if problem.split.units.name != certificate.unit or not np.array_equal(
        problem.split.pretraining, estimator.pretrain_set_
    ):
        raise ValueError(
            "pretrain_set_ is not the split that the stored seed and parameters give. "
            "Pass the groups and seen that fit had. If it had none, the model was "
            "changed after its fit, so fit it again."
        )
    return with_scale(problem)


def _threshold(
    problem: Problem, trainee: EstimatorTrainee, goal: Goal, outcome: Outcome
) -> float | None:
    last_pick = allowing_for_rounding(problem, trainee, goal, outcome).last_pick
    return goal.claim(last_pick, problem.score.threshold).threshold


def _first_differing_pick(
    estimator: BaseP2L, history: list[Round]
) -> tuple[int | None, str]:
    stored = estimator.compression_set_.tolist()
    replayed = [row for entry in history for row in entry.picks]
    differs = differ(_losses(estimator.history_), _losses(history))
    for index, (was, now) in enumerate(zip_longest(stored, replayed)):
        if was != now:
            return index, f"Pick {index} was row {was}, but the replay gives {now}."
        if index >= len(differs) or differs[index]:
            return index, (
                f"Pick {index}, row {was}, has another loss in the replay: the data "
                "changed, or the loss or the model depends on other rows."
            )
    if len(stored) != estimator.certificate_.compression_size:
        return len(stored), "The certificate counts another number of picks."
    return None, ""


def _first_overlooked(
    goal: Goal, outcome: Outcome, rows: Positions, scores: Scores
) -> tuple[int | None, str]:
    """Find a row that was not picked, though it outranks where the picks ended."""
    overlooked = goal.rank(scores).fails
    if goal.has_fixed_size:
        fails, loss = outcome.last_pick
        is_larger = round_up(scores.losses) > loss + TOLERANCE * abs(loss)
        overlooked = overlooked & is_larger if fails else overlooked | is_larger
    if not overlooked.any():
        return None, ""
    return len(outcome.picks), (
        f"Row {rows[overlooked].min()} should have been picked, and was not: the data "
        "changed, or the loss depends on other rows."
    )


def _first_differing_row(
    estimator: BaseP2L, table: Table, replayed: Any, trained_on: Positions
) -> int | None:
    is_placeholder = not len(getattr(replayed, "classes_", [None]))
    if is_placeholder:  # Fitted on no rows, and certifying nothing.
        return None
    columns = trained_on if estimator._columns is None else estimator._columns
    for method in ("predict", "decision_function", "predict_proba"):
        stored = _outputs(estimator.estimator_, method, table, columns)
        fresh = _outputs(replayed, method, table, trained_on)
        exact = method == "predict" and estimator._classifies
        if len(rows := np.flatnonzero(_rows_differ(stored, fresh, exact))):
            return int(rows[0])
    return None


def _outputs(model: Any, method: str, table: Table, trained_on: Positions) -> Any:
    """Return a method's output for each row of X, as objects: None where it raises."""
    outputs = np.full(len(table.y), None)
    if hasattr(model, method):
        for rows, values in where_possible(
            lambda rows: getattr(model, method)(table.inputs(rows, trained_on)),
            chunks(table.X, np.arange(len(table.y))),
        ):
            values = np.asarray(values).reshape(len(rows), -1)
            for row, value in zip(rows, values, strict=True):
                outputs[row] = value
    return outputs


def _rows_differ(stored: Any, fresh: Any, exact: bool) -> Any:
    shapes = [[np.shape(value) for value in outputs] for outputs in (stored, fresh)]
    differs = np.array([a != b for a, b in zip(*shapes, strict=True)])
    both = ~differs & np.array([shape != () for shape in shapes[0]])
    if both.any():
        a, b = np.stack(stored[both]), np.stack(fresh[both])
        differs[both] = (a != b if exact else differ(a, b)).any(axis=1)
    return differs


def _losses(history: list[Round]) -> Floats:
    return np.array([loss for entry in history for loss in entry.losses])
