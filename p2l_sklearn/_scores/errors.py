"""A regressor's losses, and the intervals that invert them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.outputs import Outputs, protected
from p2l_sklearn._engine.ranking import Floats, Scores, judge
from p2l_sklearn._naming import stored
from p2l_sklearn._scores.base import Score, name_of, one_for_each_row


@stored
@dataclass(frozen=True)
class AbsoluteError(Score):
    """The largest absolute error over the outputs."""

    @property
    def name(self) -> str:
        """The loss's name, in words."""
        return "absolute error"

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return each row's largest error."""
        errors = np.subtract(outputs.predictions.reshape(y.shape), y, dtype=float)
        largest: Floats = np.abs(errors).reshape(len(y), -1).max(axis=1)
        return largest

    def region(self, has_target: bool) -> str | None:
        """Any threshold on the error is an interval."""
        return "interval"

    def interval(self, model: Any, X: Any, reach: float) -> tuple[Floats, Floats]:
        """Return the targets whose loss is within reach, ends included."""
        centre = np.asarray(model.predict(X), dtype=float)
        return widened(centre, centre, reach)


@stored
@dataclass(frozen=True)
class OwnLoss(Score):
    """The user's function of (estimator, X, y)."""

    function: Callable[[Any, Any, Any], Any]

    reads_outputs_alone = False

    @property
    def name(self) -> str:
        """The function's name."""
        return name_of(self.function)

    def losses(self, outputs: Any, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Call the function."""
        losses = self.function(model, protected(model, X), y.copy())
        return one_for_each_row(losses, len(y), self.name)

    def of_model(self, model: Any, X: Any, y: NDArray[Any]) -> Scores:
        """Score rows without a call to ``predict`` of our own."""
        return judge(self.losses(None, y, model, X), self.threshold)


def widened(lower: Floats, upper: Floats, reach: Any) -> tuple[Floats, Floats]:
    """Move two ends apart by ``reach`` each.

    They are rounded outward twice, for the loss's subtraction and for this one. With
    few distinct targets, many rows lie exactly on an end.
    """
    reach = np.nextafter(reach, np.inf)
    return np.nextafter(lower - reach, -np.inf), np.nextafter(upper + reach, np.inf)
