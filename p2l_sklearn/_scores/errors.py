"""A regressor's losses, and the intervals that invert them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.constant import ConstantRegressor
from p2l_sklearn._data.outputs import Outputs, protected
from p2l_sklearn._engine.ranking import Floats, Scores, judge
from p2l_sklearn._errors import SetupError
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
class ScaledError(AbsoluteError):
    """The absolute error over its forecast size, which is at least ``floor``."""

    scale: Any
    floor: float

    name = "scaled error"
    reads_outputs_alone = False

    @property
    def own_models(self) -> list[Any]:
        """The model of the errors' size."""
        return [self.scale]

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return each row's error in units of its own scale."""
        return super().losses(outputs, y, model, X) / self._sizes(X)

    def in_loss_units(self, error: float) -> float:
        """Divide by the smallest scale."""
        return error / self.floor

    def region(self, has_target: bool) -> str | None:
        """The interval's width follows the scale."""
        return "adaptive_interval"

    def interval(self, model: Any, X: Any, reach: float) -> tuple[Floats, Floats]:
        """Return the targets whose loss is within reach, ends included."""
        centre = np.asarray(model.predict(protected(model, X)), dtype=float)
        sizes = self._sizes(X).reshape(-1, *[1] * (centre.ndim - 1))
        # Outward for the division and the product, and for a scale in single precision.
        return widened(centre, centre, reach * sizes * (1 + 1e-6))

    def _sizes(self, X: Any) -> Floats:
        sizes: Floats = np.ravel(self.scale.predict(protected(self.scale, X))).astype(
            float
        )
        return np.maximum(sizes, self.floor)


@stored
@dataclass(frozen=True)
class QuantileError(AbsoluteError):
    """How far the target lies outside a predicted lower and upper column."""

    name = "distance outside its quantiles"

    def output_shape(self, y: NDArray[Any]) -> tuple[int, ...]:
        """A lower and an upper end."""
        return (2,)

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return the distances, which are negative inside."""
        if y.size != len(y):
            raise SetupError(
                "loss='quantile' takes one target. Fit one model for each."
            )
        lower, upper = _ends(outputs.predictions, model)
        distances: Floats = np.maximum(lower - y.ravel(), y.ravel() - upper)
        return distances

    def predict(self, model: Any, X: Any) -> NDArray[Any]:
        """Return the midpoint."""
        lower, upper = _ends(model.predict(X), model)
        return (lower + upper) / 2

    def region(self, has_target: bool) -> str | None:
        """The interval's width follows the two columns."""
        return "adaptive_interval"

    def interval(self, model: Any, X: Any, reach: float) -> tuple[Floats, Floats]:
        """Return the targets whose loss is within reach. There may be none."""
        return widened(*_ends(model.predict(X), model), reach)


@stored
@dataclass(frozen=True)
class OwnLoss(Score):
    """The user's function of (estimator, X, y)."""

    function: Callable[[Any, Any, Any], Any]
    given_name: str | None = None

    reads_outputs_alone = False

    @property
    def name(self) -> str:
        """The function's name."""
        return name_of(self.function, self.given_name)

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


def _ends(predictions: Any, model: Any) -> tuple[Floats, Floats]:
    """Return the two columns as they are: sorting them would change the loss."""
    ends = np.asarray(predictions, dtype=float)
    if isinstance(model, ConstantRegressor):
        return ends.ravel(), ends.ravel()
    if ends.shape[1:] != (2,):
        raise SetupError(
            "loss='quantile' needs an estimator that predicts two columns, lower and "
            f"upper, but predict gave shape {ends.shape}. Try XGBRegressor(objective="
            "'reg:quantileerror', quantile_alpha=[0.05, 0.95])."
        )
    return ends[:, 0], ends[:, 1]
