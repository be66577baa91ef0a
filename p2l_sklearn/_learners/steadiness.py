"""How far a model's output for a row depends on the other rows in its batch.

The certificate is about one row at a time, but rows are scored in batches.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from p2l_sklearn._core.loop import Floats, Positions
from p2l_sklearn._data.outputs import Outputs
from p2l_sklearn._data.rows import where_possible
from p2l_sklearn._errors import SetupError

_ROWS_ALONE = 4


def check_row_wise(read: Callable[[Positions], Outputs], rows: Positions) -> None:
    """Refuse a model that answers for a row alone otherwise than in a batch."""

    def numbers(part: Positions) -> Floats:
        return _numbers(read(part))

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
    predictions: Any, y: Any, last_loss: float, classifies: bool
) -> float:
    """Return what to add to a threshold for the last digits of a model's outputs.

    With few distinct rows, many lie exactly on the threshold, and would all cross it
    together when predicted in a batch of another size.
    """
    if classifies:
        # Scores may have passed through single precision on the way.
        return 64 * float(np.finfo(np.float32).eps) * (1 + abs(last_loss))
    dtype = np.asarray(predictions).dtype
    epsilon = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
    return 16 * epsilon * (float(np.abs(y).max()) + abs(last_loss))


def _numbers(outputs: Outputs) -> Floats:
    if outputs.scores is not None:
        return outputs.scores
    if outputs.classes is None and outputs.predictions.dtype.kind in "biuf":
        return outputs.predictions.astype(float)
    classes = np.empty(0) if outputs.classes is None else outputs.classes
    return np.asarray(outputs.predictions.reshape(-1, 1) == classes, dtype=float)
