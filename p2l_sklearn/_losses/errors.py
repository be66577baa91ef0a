"""A regressor's losses, and the intervals that invert them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._engine.ranking import Floats, RowLosses, apply_threshold
from p2l_sklearn._errors import SetupError
from p2l_sklearn._losses.base import Loss, name_of, one_for_each_row
from p2l_sklearn._losses.rounding import Precision
from p2l_sklearn._models.constant import ConstantRegressor
from p2l_sklearn._models.outputs import Outputs
from p2l_sklearn._models.pipelines import copy_if_pipeline
from p2l_sklearn._naming import stored

# For a scaled error's division and product, and for a scale in single precision.
_OUTWARD = 1 + 1e-6


@stored
@dataclass(frozen=True)
class AbsoluteError(Loss):
    """The largest absolute error over the outputs."""

    can_be_negative: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """The loss's name, in words."""
        return "absolute error"

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return each row's largest error."""
        largest: Floats = absolute_errors(outputs, y).max(axis=1)
        return largest

    def region(self, has_target: bool) -> str | None:
        """Any threshold on the error is an interval."""
        return "interval"

    def interval(self, model: Any, X: Any, largest: float) -> tuple[Floats, Floats]:
        """Return the targets whose loss is at most ``largest``, ends included."""
        centre = np.asarray(model.predict(X), dtype=float)
        return widened(centre, centre, largest)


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

    def precision(self, model: Any, X: Any, y: NDArray[Any]) -> Precision:
        """A rounding error counts most where the scale is smallest."""
        epsilon, magnitude = super().precision(model, X, y)
        return Precision(epsilon, magnitude / self.floor)

    def region(self, has_target: bool) -> str | None:
        """The interval's width follows the scale."""
        return "adaptive_interval"

    def interval(self, model: Any, X: Any, largest: float) -> tuple[Floats, Floats]:
        """Return the targets whose loss is at most ``largest``, ends included."""
        centre = np.asarray(model.predict(copy_if_pipeline(model, X)), dtype=float)
        sizes = self._sizes(X).reshape(-1, *[1] * (centre.ndim - 1))
        return widened(centre, centre, largest * sizes * _OUTWARD)

    def _sizes(self, X: Any) -> Floats:
        return _forecast(self.scale, X, self.floor)


@stored
@dataclass(frozen=True)
class ScaledErrors(AbsoluteError):
    """The largest of several outputs' errors, each over its own forecast size.

    An output's size is its unit, times its scale's prediction or else ``floor``.
    """

    scales: tuple[Any, ...]
    units: tuple[float, ...]
    floor: float

    name = "scaled error"
    reads_outputs_alone = False

    @property
    def own_models(self) -> list[Any]:
        """The models of the errors' sizes."""
        return list(self.scales)

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return each row's largest error, in units of that output's scale."""
        largest: Floats = (absolute_errors(outputs, y) / self._sizes(X)).max(axis=1)
        return largest

    def precision(self, model: Any, X: Any, y: NDArray[Any]) -> Precision:
        """An output's rounding error counts against its own smallest size."""
        scaled = y.reshape(len(y), -1) / np.multiply(self.units, self.floor)
        return super().precision(model, X, scaled)

    def region(self, has_target: bool) -> str | None:
        """Each output's width follows its scale."""
        return "adaptive_interval"

    def interval(self, model: Any, X: Any, largest: float) -> tuple[Floats, Floats]:
        """Return the targets whose loss is at most ``largest``, ends included."""
        centre = np.asarray(model.predict(copy_if_pipeline(model, X)), dtype=float)
        sizes = self._sizes(X).reshape(centre.shape)
        return widened(centre, centre, largest * sizes * _OUTWARD)

    def _sizes(self, X: Any) -> Floats:
        forecasts = [_forecast(scale, X, self.floor) for scale in self.scales]
        sizes: Floats = np.column_stack(forecasts) * self.units
        return sizes


@stored
@dataclass(frozen=True)
class QuantileError(AbsoluteError):
    """How far the target lies outside a predicted lower and upper column."""

    name = "distance outside its quantiles"
    can_be_negative = True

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

    def interval(self, model: Any, X: Any, largest: float) -> tuple[Floats, Floats]:
        """Return the targets whose loss is at most ``largest``. There may be none."""
        return widened(*_ends(model.predict(X), model), largest)


@stored
@dataclass(frozen=True)
class OwnLoss(Loss):
    """The user's function of (estimator, X, y)."""

    function: Callable[..., Any]
    given_name: str | None = None

    reads_outputs_alone = False

    @property
    def name(self) -> str:
        """The function's name."""
        return name_of(self.function, self.given_name)

    def losses(self, outputs: Any, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Call the function."""
        losses = self.function(model, copy_if_pipeline(model, X), y.copy())
        return one_for_each_row(losses, len(y), self.name)

    def of_model(self, model: Any, X: Any, y: NDArray[Any]) -> RowLosses:
        """Score rows without a call to ``predict`` of our own."""
        return apply_threshold(self.losses(None, y, model, X), self.threshold)


def absolute_errors(outputs: Outputs, y: NDArray[Any]) -> Floats:
    """Return the errors, rows by outputs."""
    errors = np.subtract(outputs.predictions.reshape(y.shape), y, dtype=float)
    sizes: Floats = np.abs(errors).reshape(len(y), -1)
    return sizes


def widened(lower: Floats, upper: Floats, by: Any) -> tuple[Floats, Floats]:
    """Move two ends apart ``by`` this much each.

    They are rounded outward twice, for the loss's subtraction and for this one. With
    few distinct targets, many rows lie exactly on an end.
    """
    by = np.nextafter(by, np.inf)
    return np.nextafter(lower - by, -np.inf), np.nextafter(upper + by, np.inf)


def _forecast(scale: Any, X: Any, floor: float) -> Floats:
    sizes: Floats = np.ravel(scale.predict(copy_if_pipeline(scale, X))).astype(float)
    return np.maximum(sizes, floor)


def _ends(predictions: Any, model: Any) -> tuple[Floats, Floats]:
    """Return the two columns as they are: sorting them would change the loss."""
    ends = np.asarray(predictions, dtype=float)
    if isinstance(model, ConstantRegressor):
        return ends.ravel(), ends.ravel()
    if ends.shape[1:] != (2,):
        raise SetupError(
            "loss='quantile' needs an estimator that predicts two columns, lower and "
            f"upper, but predict gave shape {ends.shape}. Pass a pair (lower, "
            "upper) of estimators, or try XGBRegressor(objective='reg:quantileerror', "
            "quantile_alpha=[0.05, 0.95])."
        )
    return ends[:, 0], ends[:, 1]
