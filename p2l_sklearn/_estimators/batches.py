"""How far a model's output for a row depends on the other rows in its batch.

The certificate is about one row at a time, but rows are scored in batches.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from p2l_sklearn._data.outputs import Outputs
from p2l_sklearn._data.rows import spread_across_batches, where_possible
from p2l_sklearn._engine.loop import Outcome
from p2l_sklearn._engine.ranking import Floats, Positions
from p2l_sklearn._errors import SetupError
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._estimators.trainee import EstimatorTrainee

_BATCH, _ROWS_ALONE = 16, 4


def check_row_wise(problem: Problem, trainee: EstimatorTrainee) -> None:
    """Refuse a model that answers for a row alone otherwise than in a batch."""
    if not trainee.has_own_code:
        return
    # These rows can only make the fit raise.
    split, table = problem.split, problem.table
    rows = np.concatenate([split.pretraining_units, split.certifying[:_BATCH]])[:_BATCH]

    def numbers(model: Any, part: Positions) -> Floats:
        X = table.inputs(part, trainee.trained_on)
        return _numbers(problem.score.read(model, X)).reshape(len(part), -1)

    for model in [trainee.model(), *problem.score.own_models]:
        for batch, together in where_possible(partial(numbers, model), [rows]):
            if _looks_across(partial(numbers, model), batch, together):
                raise SetupError(
                    "No certificate holds: the estimator's output for a row changes "
                    "with the other rows in the batch. Look for a function such as "
                    "X - X.mean(0) or a BatchNorm without running statistics, and "
                    "replace it with a step that learns its statistics in fit, such "
                    "as StandardScaler or SimpleImputer."
                )


def rounding_slack(
    problem: Problem, trainee: EstimatorTrainee, outcome: Outcome
) -> float:
    """Return what to add to a threshold for the last digits of a model's outputs.

    With few distinct rows, many lie exactly on the threshold, and would all cross it
    together when predicted in a batch of another size. It is measured on the last
    picks, since cancellation inside the model can make it far exceed y's own rounding.
    """
    loss, picks = abs(outcome.last_pick.loss), outcome.picks
    if loss == np.inf:
        return 0.0
    table, score, model = problem.table, problem.score, trainee.model()

    def losses(rows: Positions) -> Floats:
        X = table.inputs(rows, trainee.trained_on)
        return score.of_model(model, X, table.y[rows]).losses

    near = np.concatenate([picks[-_ROWS_ALONE:], problem.split.pretraining[:3]])
    measured = spread_across_batches(losses, near)
    return 4 * measured + _last_digits(problem, trainee, picks, loss)


def _last_digits(
    problem: Problem, trainee: EstimatorTrainee, picks: Positions, loss: float
) -> float:
    score, table = problem.score, problem.table
    if score.classifies:
        # Scores may have passed through single precision on the way.
        return 64 * float(np.finfo(np.float32).eps) * (1 + loss)

    def read(rows: Positions) -> Outputs:
        return score.read(trainee.model(), table.inputs(rows, trainee.trained_on))

    # A model may refuse a lone row, and then its precision stays unknown.
    found = where_possible(read, [picks[-2:]])
    dtype = next((outputs.predictions.dtype for _, outputs in found), np.dtype("f4"))
    epsilon = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
    largest = float(np.abs(table.y[problem.split.training(picks)]).max())
    return 16 * epsilon * (score.in_loss_units(largest) + loss)


def _looks_across(
    numbers: Callable[[Positions], Floats], batch: Positions, together: Floats
) -> bool:
    is_finite = np.isfinite(together).all(axis=1)
    if not (together.size and is_finite.any()):
        return False
    usual = together[is_finite]
    noise = np.abs(numbers(batch)[is_finite] - usual).max()  # The model may be random.
    allowed = 0.1 * usual.std() + 0.01 * np.abs(usual).mean() + 4 * noise
    # Pairs too: a model that standardises its batch often raises on a lone row.
    indices = np.flatnonzero(is_finite)[: 2 * _ROWS_ALONE]
    parts = [*indices[:_ROWS_ALONE, None], *np.array_split(indices, _ROWS_ALONE)]
    found = where_possible(lambda part: numbers(batch[part]), filter(len, parts))
    return not all(
        # A NaN that only a small batch gives is a difference too.
        (np.abs(values - together[part]) <= allowed).all()
        for part, values in found
        if values.shape == together[part].shape
    )


def _numbers(outputs: Outputs) -> Floats:
    if outputs.scores is not None:
        return outputs.scores
    if outputs.classes is None and outputs.predictions.dtype.kind in "biuf":
        return outputs.predictions.astype(float)
    classes = np.empty(0) if outputs.classes is None else outputs.classes
    return np.asarray(outputs.predictions.reshape(-1, 1) == classes, dtype=float)
