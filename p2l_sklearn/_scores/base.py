"""The interface of a score: what failure means for one row under one model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.outputs import Outputs, read_outputs
from p2l_sklearn._engine.ranking import Floats, Mask, Scores, judge
from p2l_sklearn._errors import SetupError
from p2l_sklearn._record.wording import rounded_up


@dataclass(frozen=True)
class Score(ABC):
    """A loss, and the user's threshold on it. A row's loss is from that row alone."""

    threshold: float | None

    classifies: ClassVar[bool] = False
    methods: ClassVar[tuple[str, ...]] = ()  # That it can read scores from, best first.

    @property
    def reads_outputs_alone(self) -> bool:
        """Whether the loss needs only the outputs, so that a learner's may stand in."""
        return True

    @property
    def finds_threshold(self) -> bool:
        """Whether failure is undefined until the fit finds a threshold."""
        return self.threshold is None and not self.classifies

    @property
    def own_models(self) -> list[Any]:
        """The fitted models that the loss consults, besides the one it scores."""
        return []

    @property
    @abstractmethod
    def name(self) -> str:
        """The loss's name, in words."""

    @abstractmethod
    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return each row's loss. NaN stands for one that can't be had."""

    def ranked(self, y: NDArray[Any]) -> Mask:
        """Mark the rows that the loop ranks: a subgroup fixed in advance."""
        return np.ones(len(y), dtype=bool)

    def output_shape(self, y: NDArray[Any]) -> tuple[int, ...]:
        """Return the shape of a regressor's prediction for one row."""
        return y.shape[1:]

    def in_loss_units(self, error: float) -> float:
        """Return the most that an error of this size in a prediction adds to a loss."""
        return error

    def final_model(self, model: Any, threshold: float | None) -> Any:
        """Return the model that is certified, given the threshold in force."""
        return model

    def predict(self, model: Any, X: Any) -> NDArray[Any]:
        """Return the certified model's predictions."""
        predictions = np.asarray(model.predict(X))
        # CatBoost gives labels as a column.
        return predictions.ravel() if self.classifies else predictions

    def read(self, model: Any, X: Any) -> Outputs:
        """Return the outputs that the loss needs."""
        return read_outputs(model, X, self.methods)

    def of_model(self, model: Any, X: Any, y: NDArray[Any]) -> Scores:
        """Score rows through the model's own methods."""
        return self.of_outputs(self.read(model, X), y, model, X)

    def of_outputs(
        self, outputs: Outputs, y: NDArray[Any], model: Any = None, X: Any = None
    ) -> Scores:
        """Score rows whose outputs are at hand."""
        with np.errstate(all="ignore"):
            return judge(self.losses(outputs, y, model, X), self.threshold)

    def failures_of_model(self, model: Any, X: Any, y: NDArray[Any]) -> Scores:
        """As :meth:`of_model`, but free to leave a passing row's loss at zero."""
        return self.of_model(model, X, y)

    def failures_of_outputs(self, outputs: Outputs, y: NDArray[Any]) -> Scores:
        """As :meth:`of_outputs`, but free to leave a passing row's loss at zero."""
        return self.of_outputs(outputs, y)

    def region(self, has_target: bool) -> str | None:
        """Name the kind of region that inverts the loss, if one is certified."""
        return None

    def failure(self, threshold: float | None) -> str:
        """Say what a failing row does."""
        return exceeds(self.name, threshold)


def exceeds(name: str, threshold: float | None) -> str:
    """Say that a loss of this name is above the threshold."""
    is_finite = threshold is not None and threshold < np.inf
    limit = rounded_up(threshold or 0.0) if is_finite else "infinity"
    return f"has {'an' if name[:1] in 'aeio' else 'a'} {name} above {limit}"


def name_of(function: Callable[..., Any], given: str | None) -> str:
    """Name a loss of the user's own."""
    return given or f"loss {getattr(function, '__name__', type(function).__name__)}"


def one_for_each_row(losses: Any, count: int, name: str) -> Floats:
    """Check what a loss of the user's own returned."""
    values = np.asarray(losses, dtype=float)
    if values.shape not in ((count,), (count, 1)):
        raise SetupError(
            f"{name} returned shape {values.shape} for {count} rows. "
            "It must return one number for each row, not a mean."
        )
    return values.ravel()
