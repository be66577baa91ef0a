"""The interface of a loss: what failure means for one row under one model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.batches import reassemble
from p2l_sklearn._engine.ranking import (
    Floats,
    Mask,
    Positions,
    RowLosses,
    apply_threshold,
)
from p2l_sklearn._errors import Attempt, SetupError
from p2l_sklearn._losses.rounding import SINGLE, Precision
from p2l_sklearn._models.outputs import Outputs, read_outputs
from p2l_sklearn._record.wording import rounded_up


@dataclass(frozen=True)
class Loss(ABC):
    """A loss, and the user's threshold on it. A row's loss is from that row alone.

    A subclass needs ``name`` and ``losses``. The other defaults suit a regressor.
    """

    threshold: float | None

    methods: ClassVar[tuple[str, ...]] = ()  # That it can read scores from, best first.
    can_be_negative: ClassVar[bool] = True

    @property
    @abstractmethod
    def name(self) -> str:
        """The loss's name, in words."""

    @abstractmethod
    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return each row's loss. NaN stands for one that can't be computed."""

    # What the fit needs to know in advance.

    @property
    def reads_outputs_alone(self) -> bool:
        """Whether the loss needs neither X nor the model, only the model's outputs."""
        return True

    @property
    def finds_threshold(self) -> bool:
        """Whether failure is undefined until the fit finds a threshold."""
        return self.threshold is None

    @property
    def own_models(self) -> list[Any]:
        """The fitted models that the loss consults, besides the one it scores."""
        return []

    @classmethod
    def check_estimator(cls, base: Any) -> None:
        """Raise if the base estimator lacks what this loss reads."""
        return

    def ranked(self, y: NDArray[Any]) -> Mask:
        """Mark the rows that the loop may pick: a subgroup fixed in advance."""
        return np.ones(len(y), dtype=bool)

    def output_shape(self, y: NDArray[Any]) -> tuple[int, ...]:
        """Return the shape of a regressor's prediction for one row."""
        return y.shape[1:]

    # Scoring rows.

    def read(self, model: Any, X: Any) -> Outputs:
        """Return the model's outputs that the loss needs."""
        return read_outputs(model, X, self.methods)

    def of_model(self, model: Any, X: Any, y: NDArray[Any]) -> RowLosses:
        """Score rows through the model's own methods."""
        return self.of_outputs(self.read(model, X), y, model, X)

    def of_outputs(
        self, outputs: Outputs, y: NDArray[Any], model: Any = None, X: Any = None
    ) -> RowLosses:
        """Score rows whose outputs are at hand."""
        with np.errstate(all="ignore"):
            return apply_threshold(self.losses(outputs, y, model, X), self.threshold)

    def failures_of_model(self, model: Any, X: Any, y: NDArray[Any]) -> RowLosses:
        """As :meth:`of_model`, but free to leave a passing row's loss at zero."""
        return self.of_model(model, X, y)

    def precision(self, model: Any, X: Any, y: NDArray[Any]) -> Precision:
        """Describe the loss's arithmetic, from a few rows of X and typical targets."""
        epsilon = SINGLE
        with Attempt():  # A model may refuse so few rows, and then we assume the worst.
            dtype = self.read(model, X).predictions.dtype
            epsilon = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
        return Precision(epsilon, float(np.abs(y).max()))

    # What is certified.

    def certified_model(self, model: Any, threshold: float | None) -> Any:
        """Return the trained model, with the threshold built in if predict needs it."""
        return model

    def predict(self, model: Any, X: Any) -> NDArray[Any]:
        """Return the predictions that this loss is about."""
        return np.asarray(model.predict(X))

    def failure(self, threshold: float | None) -> str:
        """Say what a failing row does, to complete "a new row ..."."""
        is_finite = threshold is not None and threshold < np.inf
        limit = rounded_up(threshold or 0.0) if is_finite else "infinity"
        article = "an" if self.name[:1] in "aeio" else "a"
        return f"has {article} {self.name} above {limit}"

    def region(self, has_target: bool) -> str | None:
        """Name the kind of set or interval that is certified with this loss, if any."""
        return None

    def interval(self, model: Any, X: Any, largest: float) -> tuple[Floats, Floats]:
        """Return the targets whose loss is at most ``largest``, ends included."""
        raise ValueError(
            "predict_interval needs the built-in loss: a threshold on your own "
            "loss says nothing about the size of an error. Fit with loss='auto'."
        )

    def sets(self, model: Any, X: Any, classes: NDArray[Any], largest: float) -> Mask:
        """Mark the prediction, and each class whose loss is at most ``largest``."""
        raise ValueError(f"The {self.name} gives no sets of classes.")


def gather_losses(
    parts: Iterable[tuple[Positions, RowLosses]], rows: Positions
) -> RowLosses:
    """Put batches' losses in the order of ``rows``. A row without one fails."""
    parts = list(parts)
    return RowLosses(
        reassemble([(batch, found.fails) for batch, found in parts], rows, True),
        reassemble([(batch, found.losses) for batch, found in parts], rows, np.inf),
    )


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
