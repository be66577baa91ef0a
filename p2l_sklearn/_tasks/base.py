"""The interface of a task: all that depends on what kind of thing y holds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.rows import is_missing
from p2l_sklearn._losses.base import Loss


@dataclass(frozen=True)
class Task(ABC):
    """A kind of target. It holds no data."""

    estimator_type: ClassVar[str]  # As in scikit-learn's tags.
    method: ClassVar[str] = "predict"  # What a fitted base must have.
    takes_target_class: ClassVar[bool] = False
    losses: ClassVar[Mapping[str, type[Loss]]]  # By their names as ``loss=``.

    @abstractmethod
    def default_estimator(self) -> Any:
        """Return the base estimator that ``estimator=None`` stands for."""

    @abstractmethod
    def constant_model(self) -> Any:
        """Return an unfitted model that can be fitted on any rows, or on none."""

    @abstractmethod
    def check_y(self, y: Any, base: Any, n_rows: int) -> NDArray[Any]:
        """Return the targets of X's rows as an array, or say what is wrong."""

    def own_loss(
        self, threshold: float | None, function: Any, name: str | None
    ) -> Loss:
        """Wrap the user's function of (estimator, X, y)."""
        raise ValueError(f"loss={function!r} is not valid here. Use loss='auto'.")

    def check_model(self, name: str, model: Any) -> None:
        """Raise if the model given as this parameter is known not to suit the task."""
        return

    def for_y(self, y: Any) -> "Task":
        """Return the task that y's shape calls for. Its values must play no part."""
        return self

    def as_estimator(self, given: Any) -> Any:
        """Return the one estimator that the user's argument stands for."""
        return given

    def gives_probabilities(self, base: Any) -> bool:
        """Tell whether the base estimates probabilities, which picks can bias."""
        return False

    def classes(self, y: NDArray[Any]) -> NDArray[Any]:
        """Return the sorted classes in y, or none unless each row has just one."""
        return np.empty(0)

    def classes_of(self, model: Any) -> NDArray[Any]:
        """Return those of :meth:`classes` that a fitted model knows."""
        return np.empty(0)

    def strata(self, y: NDArray[Any]) -> NDArray[Any]:
        """Label each row, so that rows are compared only with others of their kind."""
        return np.zeros(len(y))

    def usable_model(self, model: Any, y: NDArray[Any]) -> Any:
        """Return the final model, or a replacement if it can't predict at all."""
        return model

    def output_classes(self, y: NDArray[Any], model: Any) -> NDArray[Any]:
        """Return the classes by which a fitted model's output columns are arranged."""
        return self.classes(y)

    def probabilities(self, model: Any, X: Any, classes: NDArray[Any]) -> Any:
        """Return ``predict_proba``, arranged by the output classes."""
        return model.predict_proba(X)

    def scores(self, model: Any, X: Any, classes: NDArray[Any]) -> NDArray[Any]:
        """Return ``decision_function``, arranged by the output classes."""
        return np.asarray(model.decision_function(X))


def complete_array(y: Any) -> NDArray[Any]:
    """Return y as an array, and refuse what no task can take."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    values = np.asarray(y)
    if values.ndim == 0 or values.dtype.kind == "c":
        kind = "Complex data" if values.ndim else f"A {type(y).__name__}"
        raise ValueError(
            f"{kind} not supported as y. Pass one real value for each row."
        )
    if (missing := _missing(values)).any():
        raise ValueError(
            f"Input y contains NaN, infinity or a missing value ({missing.sum()} in "
            f"all, the first in row {np.argwhere(missing)[0, 0]}). Drop those rows."
        )
    holds_numbers = values.dtype == object and all(
        isinstance(value, Number | np.bool_) for value in values.flat
    )
    return np.array(values.tolist()) if holds_numbers else values


def _missing(y: NDArray[Any]) -> NDArray[np.bool_]:
    if y.dtype == object:
        return np.array([is_missing(value) for value in y.flat]).reshape(y.shape)
    return ~np.isfinite(y) if y.dtype.kind in "fmM" else np.zeros(0, dtype=bool)
