"""How much a row's loss can differ by rounding, when it is scored in another batch.

With few distinct rows, many lie exactly on a threshold that was found from them, and
would all cross it together. So every such threshold is raised by this allowance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from p2l_sklearn._data.batches import skip_failing_rows
from p2l_sklearn._engine.ranking import Floats, Positions

SINGLE = float(np.finfo(np.float32).eps)


class Precision(NamedTuple):
    """The arithmetic behind a loss."""

    epsilon: float = SINGLE  # The relative error of one operation.
    magnitude: float = 0.0  # The size of the numbers that the loss is computed from.


def rounding_allowance(
    losses: Callable[[Positions], Floats],
    rows: Positions,
    loss: float,
    precision: Precision,
) -> float:
    """Return the allowance for a loss of this size.

    One part is measured on a few rows, since cancellation inside a model can make
    its error far larger than its precision suggests.
    """
    last_digits = 16 * precision.epsilon * (precision.magnitude + abs(loss))
    return 4 * _spread_across_batches(losses, rows) + last_digits


def _spread_across_batches(
    losses: Callable[[Positions], Floats], rows: Positions
) -> float:
    """Score each row alone and in batches of three sizes. Return the widest range."""
    seen: dict[int, list[float]] = {}
    batches = [*rows[:, None], rows[:2], rows, np.tile(rows, 9)]
    for batch, found in skip_failing_rows(losses, batches):
        for row, loss in zip(batch[found < np.inf], found[found < np.inf], strict=True):
            seen.setdefault(row, []).append(loss)
    return float(max((max(each) - min(each) for each in seen.values()), default=0.0))
