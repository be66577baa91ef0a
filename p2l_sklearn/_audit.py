"""Replaying a fit from its pretraining rows and picks alone."""

import warnings
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import chunks, where_possible
from p2l_sklearn._data.table import Table
from p2l_sklearn._engine.choice import from_data
from p2l_sklearn._engine.goals import Goal
from p2l_sklearn._engine.loop import Outcome, Round, run
from p2l_sklearn._engine.ranking import Floats, Positions, Scores, round_up
from p2l_sklearn._estimators.base import BaseP2L
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._estimators.trainee import EstimatorTrainee
from p2l_sklearn._selection.unwrap import unwrap

# A single-precision model's last digits depend on which rows share a batch.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class ReplayResult:
    """What :func:`replay` found. It is truthy if picks and predictions agree.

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
    """

    picks_agree: bool
    predictions_agree: bool
    first_differing_pick: int | None
    first_differing_row: int | None
    message: str

    def __bool__(self) -> bool:
        return self.picks_agree and self.predictions_agree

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
        The fit parameters that the P2L estimator was given.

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
    estimator, steps_ahead, _ = unwrap(model)
    for step in steps_ahead:
        X = X if step is None or isinstance(step, str) else step.transform(X)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The fit has shown them.
        problem = _stored_problem(estimator, X, y, fit_params)
        goal, schedule = (
            from_data(estimator._choices[c]) for c in ("goal", "schedule")
        )
        picks = estimator.compression_set_
        is_pick = np.isin(problem.split.certifying, picks)
        split = problem.split.keeping(is_pick)
        trainee = EstimatorTrainee(problem, split)
        outcome = run(trainee, split.certifying, goal, schedule)
        pick, why = _first_differing_pick(estimator, outcome.history)
        if pick is None:
            others = problem.split.certifying[~is_pick]
            scores = trainee.score(others, in_full=True)
            pick, why = _first_overlooked(goal, outcome, others, scores)
        row = _first_differing_row(
            estimator, problem.table, trainee.model(), trainee.trained_on
        )
    findings = [why, "" if row is None else f"The models first differ on row {row}."]
    return ReplayResult(
        picks_agree=pick is None,
        predictions_agree=row is None,
        first_differing_pick=pick,
        first_differing_row=row,
        message=" ".join(filter(None, findings))
        or f"The replay agrees on all {len(picks)} picks and on every prediction.",
    )


def _stored_problem(
    estimator: BaseP2L, X: Any, y: Any, fit_params: dict[str, Any]
) -> Problem:
    learners, seed = estimator._choices["learners"], estimator._choices["seed"]
    problem = estimator._problem(X, y, fit_params, learners, random_state=seed)
    certificate = estimator.certificate_
    count = len(estimator.pretrain_set_) + certificate.n_samples
    if len(problem.table.y) != count:
        raise ValueError(
            f"X has {len(problem.table.y)} rows, but the model was fitted on {count}. "
            "Pass the same rows, in the same order."
        )
    if not np.array_equal(problem.split.pretraining, estimator.pretrain_set_):
        raise ValueError(
            "pretrain_set_ is not the split that the stored seed and parameters give. "
            "The model was changed after its fit, so fit it again."
        )
    return problem


def _first_differing_pick(
    estimator: BaseP2L, history: list[Round]
) -> tuple[int | None, str]:
    stored = estimator.compression_set_.tolist()
    replayed = [row for entry in history for row in entry.picks]
    differs = _differ(_losses(estimator.history_), _losses(history))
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
        is_larger = round_up(scores.losses) > loss + _TOLERANCE * abs(loss)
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
        differs[both] = (a != b if exact else _differ(a, b)).any(axis=1)
    return differs


def _losses(history: list[Round]) -> Floats:
    return np.array([loss for entry in history for loss in entry.losses])


def _differ(stored: Any, fresh: Any) -> Any:
    """Compare the entries that both have, on the scale of their typical size."""
    stored, fresh = (
        stored[: len(fresh)].astype(float),
        fresh[: len(stored)].astype(float),
    )
    finite = np.abs(stored[np.isfinite(stored)])
    scale = np.median(finite) if finite.size else 0.0
    return ~np.isclose(stored, fresh, _TOLERANCE, _TOLERANCE * scale, equal_nan=True)
