"""How far a model's output for a row depends on the other rows in its batch.

The certificate is about one row at a time, but rows are scored in batches.
"""

import numpy as np

from p2l_sklearn._data.outputs import Outputs
from p2l_sklearn._data.rows import where_possible
from p2l_sklearn._engine.loop import Outcome
from p2l_sklearn._engine.ranking import Floats, Positions
from p2l_sklearn._errors import SetupError
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._estimators.trainee import EstimatorTrainee

_ROWS_ALONE = 4


def check_row_wise(problem: Problem, trainee: EstimatorTrainee) -> None:
    """Refuse a model that answers for a row alone otherwise than in a batch."""
    if not trainee.has_own_code:
        return

    def numbers(part: Positions) -> Floats:
        return _numbers(_read(problem, trainee, part))

    # These rows can only make the fit raise.
    rows = problem.split.training(problem.split.certifying[:16])[:16]
    for batch, together in where_possible(numbers, [rows]):
        if not (together.size and np.array_equal(together, numbers(batch))):
            return  # It is random, or gives NaN. Neither is a look at other rows.
        allowed = 0.1 * together.std() + 0.01 * np.abs(together).mean()
        for row, alone in where_possible(numbers, batch[:_ROWS_ALONE, None]):
            if np.abs(alone - together[batch == row]).max() > allowed:
                raise SetupError(
                    "No certificate holds: the estimator's output for a row changes "
                    "with the other rows in the batch. Look for a function such as "
                    "X - X.mean(0), and replace it with a step that learns its "
                    "statistics in fit, such as StandardScaler or SimpleImputer."
                )


def rounding_slack(
    problem: Problem, trainee: EstimatorTrainee, outcome: Outcome
) -> float:
    """Return what to add to a threshold for the last digits of a model's outputs.

    With few distinct rows, many lie exactly on the threshold, and would all cross it
    together when predicted in a batch of another size.
    """
    loss, picks = abs(outcome.last_pick.loss), outcome.picks
    if loss == np.inf:
        return 0.0
    if problem.score.classifies:
        # Scores may have passed through single precision on the way.
        return 64 * float(np.finfo(np.float32).eps) * (1 + loss)
    # A model may refuse a lone row, and then its precision stays unknown.
    found = where_possible(lambda rows: _read(problem, trainee, rows), [picks[-2:]])
    dtype = next((outputs.predictions.dtype for _, outputs in found), np.dtype("f4"))
    epsilon = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
    y = problem.table.y[problem.split.training(picks)]
    return 16 * epsilon * (float(np.abs(y).max()) + loss)


def _read(problem: Problem, trainee: EstimatorTrainee, rows: Positions) -> Outputs:
    X = problem.table.inputs(rows, trainee.trained_on)
    return problem.score.read(trainee.model(), X)


def _numbers(outputs: Outputs) -> Floats:
    if outputs.scores is not None:
        return outputs.scores
    if outputs.classes is None and outputs.predictions.dtype.kind in "biuf":
        return outputs.predictions.astype(float)
    classes = np.empty(0) if outputs.classes is None else outputs.classes
    return np.asarray(outputs.predictions.reshape(-1, 1) == classes, dtype=float)
