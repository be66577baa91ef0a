"""Each row's loss and whether it fails, from that row and the model alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._core.loop import Floats, Positions, Scores
from p2l_sklearn._data.outputs import Outputs, columns_of, read_outputs, spare
from p2l_sklearn._data.rows import take
from p2l_sklearn._errors import SetupError

# For each built-in loss, the methods that can give its scores, best first.
_METHODS = {
    "margin": ("decision_function", "predict_proba"),
    "cross_entropy": ("predict_proba",),
    "absolute_error": (),
}


@dataclass(frozen=True)
class Loss:
    """A definition of failure: a loss, and the threshold above which a row fails."""

    function: str | Callable[[Any, Any, Any], Any]
    threshold: float
    classifies: bool

    @property
    def is_built_in(self) -> bool:
        """Whether the loss can be computed from a model's outputs alone."""
        return isinstance(self.function, str)

    @property
    def name(self) -> str:
        """The loss's name, in words."""
        if isinstance(self.function, str):
            return self.function.replace("_", " ")
        return (
            f"loss {getattr(self.function, '__name__', type(self.function).__name__)}"
        )

    @property
    def methods(self) -> tuple[str, ...]:
        """The scoring methods that the loss can read, best first."""
        return _METHODS[self.function] if isinstance(self.function, str) else ()

    def of_model(self, model: Any, X: Any, y: NDArray[Any]) -> Scores:
        """Score rows through the model's own methods."""
        if self.is_built_in:
            return self.of_outputs(read_outputs(model, X, self.methods), y)
        outputs = read_outputs(model, X, ()) if self.classifies else None
        return self._judge(self._call(model, X, y, outputs), outputs, y)

    def of_mistakes(self, model: Any, X: Any, y: NDArray[Any]) -> Scores:
        """Score rows, but leave at zero the loss of those classified correctly."""
        return _mistakes(
            np.asarray(model.predict(spare(model, X))) != y,
            lambda wrong: self.of_model(model, take(X, wrong), y[wrong]),
        )

    def of_outputs(self, outputs: Outputs, y: NDArray[Any]) -> Scores:
        """Score rows by a built-in loss."""
        return self._judge(self._built_in(outputs, y), outputs, y)

    def of_guide(self, outputs: Outputs, y: NDArray[Any]) -> Scores:
        """Score rows for picking, which needs no loss for a row that passes."""
        predictions, classes, scores = outputs
        if self.threshold < np.inf or scores is None:
            return self.of_outputs(outputs, y)
        return _mistakes(
            predictions.reshape(y.shape) != y,
            lambda wrong: self.of_outputs(
                Outputs(predictions[wrong], classes, scores[wrong]), y[wrong]
            ),
        )

    def of_each_class(
        self, model: Any, X: Any, classes: NDArray[Any]
    ) -> tuple[NDArray[Any], Floats]:
        """Return the predictions, and each row's loss had it been of each class."""
        outputs = read_outputs(model, X, self.methods)
        columns = []
        for index in range(len(classes)):
            y = classes[np.full(len(outputs.predictions), index)]
            columns.append(
                self._built_in(outputs, y)
                if self.is_built_in
                else self._call(model, X, y, outputs)
            )
        return outputs.predictions.ravel(), np.column_stack(columns)

    def _judge(
        self, losses: Floats, outputs: Outputs | None, y: NDArray[Any]
    ) -> Scores:
        losses = np.nan_to_num(losses, nan=np.inf, posinf=np.inf)
        fails = (losses > self.threshold) | (losses == np.inf)
        if self.classifies and outputs is not None:
            # The model's own predictions decide, whatever its scores say.
            fails |= outputs.predictions.reshape(y.shape) != y
        return Scores(fails, losses)

    def _built_in(self, outputs: Outputs, y: NDArray[Any]) -> Floats:
        with np.errstate(all="ignore"):
            if not self.classifies:
                return _absolute_error(outputs.predictions, y)
            losses: Floats = (outputs.predictions.reshape(y.shape) != y).astype(float)
            if outputs.classes is None:
                return losses
            own = columns_of(y, outputs.classes)
            if outputs.scores is not None and self.function == "margin":
                losses = _margin(outputs.scores, own)
            elif outputs.scores is not None:
                losses = -np.log(outputs.scores[np.arange(len(y)), own])
            elif len(outputs.classes) == 1 and self.function == "margin":
                losses -= 1  # As for a probability of one.
            losses[own < 0] = np.inf
            return losses

    def _call(
        self, model: Any, X: Any, y: NDArray[Any], outputs: Outputs | None
    ) -> Floats:
        assert callable(self.function)
        known = np.ones(len(y), dtype=bool)
        if outputs is not None and outputs.classes is not None:
            known = columns_of(y, outputs.classes) >= 0
        if not known.any():
            return np.full(len(y), np.inf)
        losses = np.asarray(
            self.function(model, spare(model, X), y.copy()), dtype=float
        )
        if losses.shape not in ((len(y),), (len(y), 1)):
            raise SetupError(
                f"{self.name} returned shape {losses.shape} for {len(y)} rows. "
                "It must return one number for each row, not a mean."
            )
        return np.where(known, losses.ravel(), np.inf)


def _mistakes(fails: NDArray[np.bool_], score: Callable[[Positions], Scores]) -> Scores:
    wrong, losses = np.flatnonzero(fails), np.zeros(len(fails))
    if len(wrong):
        losses[wrong] = score(wrong).losses
    return Scores(fails, losses)


def _absolute_error(predictions: NDArray[Any], y: NDArray[Any]) -> Floats:
    errors = np.subtract(predictions.reshape(y.shape), y, dtype=float)
    largest: Floats = np.abs(errors).reshape(len(y), -1).max(axis=1)
    return largest


def _margin(scores: Floats, own: NDArray[np.intp]) -> Floats:
    if scores.ndim == 1:
        return np.where(own == 1, -scores, scores)
    rows = np.arange(len(own))
    others = scores.copy()
    others[rows, own] = -np.inf
    margins: Floats = others.max(axis=1) - scores[rows, own]
    return margins
