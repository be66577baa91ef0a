"""The interface of a score: what failure means for one row under one model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.outputs import Outputs, read_outputs
from p2l_sklearn._engine.ranking import Floats, Scores, judge
from p2l_sklearn._errors import SetupError
from p2l_sklearn._record.wording import rounded_up


@dataclass(frozen=True)
class Score(ABC):
    """A loss, and the user's threshold on it. A row's loss is from that row alone."""

    threshold: float | None

    classifies: ClassVar[bool] = False
    methods: ClassVar[tuple[str, ...]] = ()  # That it can read scores from, best first.
    reads_outputs_alone: ClassVar[bool] = True  # So that a learner's may stand in.

    @property
    @abstractmethod
    def name(self) -> str:
        """The loss's name, in words."""

    @abstractmethod
    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return each row's loss. NaN stands for one that can't be had."""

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


def name_of(function: Callable[..., Any]) -> str:
    """Name a loss of the user's own."""
    return f"loss {getattr(function, '__name__', type(function).__name__)}"


def one_for_each_row(losses: Any, count: int, name: str) -> Floats:
    """Check what a loss of the user's own returned."""
    values = np.asarray(losses, dtype=float)
    if values.shape not in ((count,), (count, 1)):
        raise SetupError(
            f"{name} returned shape {values.shape} for {count} rows. "
            "It must return one number for each row, not a mean."
        )
    return values.ravel()
