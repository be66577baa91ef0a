"""A classifier's losses, and the sets of classes that invert them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.rows import take
from p2l_sklearn._engine.ranking import Floats, Mask, Positions, RowLosses
from p2l_sklearn._losses.base import Loss, name_of, one_for_each_row
from p2l_sklearn._losses.rounding import SINGLE, Precision
from p2l_sklearn._models.outputs import Outputs, add_scores, columns_of
from p2l_sklearn._models.pipelines import copy_if_pipeline
from p2l_sklearn._naming import stored


@dataclass(frozen=True)
class ClassLoss(Loss):
    """A misclassified row fails, whatever its loss."""

    wrong: ClassVar[str] = "is misclassified"

    @property
    def finds_threshold(self) -> bool:
        """Never: misclassification defines failure."""
        return False

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return the losses, which are infinite for labels unknown to the model."""
        if outputs.classes is None:
            return _is_wrong(outputs, y).astype(float)
        own = columns_of(y, outputs.classes)
        if outputs.scores is None:
            losses = self._without_scores(_is_wrong(outputs, y), len(outputs.classes))
        else:
            losses = self._of_scores(outputs.scores, own)
        losses[own < 0] = np.inf
        return losses

    def of_outputs(
        self, outputs: Outputs, y: NDArray[Any], model: Any = None, X: Any = None
    ) -> RowLosses:
        """Let the model's own predictions decide, whatever its scores say."""
        fails, losses = super().of_outputs(outputs, y, model, X)
        return RowLosses(fails | _is_wrong(outputs, y), losses)

    def failures_of_model(self, model: Any, X: Any, y: NDArray[Any]) -> RowLosses:
        """Ask for the scores of the misclassified rows alone.

        That nearly halves the work where ``predict`` is slow, as for neighbours.
        """
        if self.threshold is not None:
            return self.of_model(model, X, y)
        predictions = self.predict(model, copy_if_pipeline(model, X))
        fails = _is_wrong(Outputs(predictions), y)
        wrong, losses = np.flatnonzero(fails), np.zeros(len(fails))
        if len(wrong):
            X_wrong = take(X, wrong)
            outputs = self._add_scores(predictions[wrong], model, X_wrong)
            losses[wrong] = self.of_outputs(outputs, y[wrong], model, X_wrong).losses
        return RowLosses(fails, losses)

    def precision(self, model: Any, X: Any, y: NDArray[Any]) -> Precision:
        """Assume that the scores took a few steps in single precision."""
        return Precision(4 * SINGLE, magnitude=1.0)

    def predict(self, model: Any, X: Any) -> NDArray[Any]:
        """Return the labels, flat: CatBoost gives them as a column."""
        return super().predict(model, X).ravel()

    def region(self, has_target: bool) -> str | None:
        """Sets need a target, whose last pick gives their threshold."""
        return "set" if has_target else None

    def sets(self, model: Any, X: Any, classes: NDArray[Any], largest: float) -> Mask:
        """Mark the prediction, and each class whose loss is at most ``largest``."""
        outputs = self.read(model, X)
        count = len(outputs.predictions)
        if largest == np.inf:
            return np.ones((count, len(classes)), dtype=bool)
        losses = [
            self.of_outputs(outputs, classes[np.full(count, column)], model, X).losses
            for column in range(len(classes))
        ]
        predicted = outputs.predictions.reshape(-1, 1) == classes
        sets: Mask = (np.column_stack(losses) <= largest) | predicted
        return sets

    def failure(self, threshold: float | None) -> str:
        """Say what a failing row does."""
        stricter = "" if threshold is None else f" or {super().failure(threshold)}"
        return f"{self.wrong}{stricter}"

    def _add_scores(self, predictions: NDArray[Any], model: Any, X: Any) -> Outputs:
        return add_scores(predictions, model, X, self.methods)

    def _of_scores(self, scores: Floats, own: Positions) -> Floats:
        raise NotImplementedError

    def _without_scores(self, is_wrong: Mask, n_classes: int) -> Floats:
        return is_wrong.astype(float)


@stored
@dataclass(frozen=True)
class Margin(ClassLoss):
    """The best other class's score, less the row's own."""

    name = "margin"
    methods = ("decision_function", "predict_proba")

    def _of_scores(self, scores: Floats, own: Positions) -> Floats:
        if scores.ndim == 1:
            return np.where(own == 1, -scores, scores)
        rows = np.arange(len(own))
        others = scores.copy()
        others[rows, own] = -np.inf
        margins: Floats = others.max(axis=1) - scores[rows, own]
        return margins

    def _without_scores(self, is_wrong: Mask, n_classes: int) -> Floats:
        losses: Floats = is_wrong.astype(float) - (n_classes == 1)
        return losses  # A lone class has a probability of one.


@stored
@dataclass(frozen=True)
class CrossEntropy(ClassLoss):
    """Minus the log of the row's own probability."""

    name = "cross entropy"
    methods = ("predict_proba",)
    can_be_negative = False

    @classmethod
    def check_estimator(cls, base: Any) -> None:
        """Raise unless the base gives probabilities."""
        if not hasattr(base, "predict_proba"):
            raise ValueError(
                f"loss='cross_entropy' needs predict_proba, which "
                f"{type(base).__name__} lacks. Use loss='margin'."
            )

    def _of_scores(self, scores: Floats, own: Positions) -> Floats:
        losses: Floats = -np.log(scores[np.arange(len(own)), own])
        return losses


@stored
@dataclass(frozen=True)
class OwnClassLoss(ClassLoss):
    """The user's function of (estimator, X, y)."""

    function: Callable[[Any, Any, Any], Any]
    given_name: str | None = None

    reads_outputs_alone = False

    @property
    def name(self) -> str:
        """The function's name."""
        return name_of(self.function, self.given_name)

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Call the function, unless the model knows none of these labels."""
        known = np.ones(len(y), dtype=bool)
        if outputs.classes is not None:
            known = columns_of(y, outputs.classes) >= 0
        if not known.any():
            return np.full(len(y), np.inf)
        losses = self.function(model, copy_if_pipeline(model, X), y.copy())
        return np.where(known, one_for_each_row(losses, len(y), self.name), np.inf)


def _is_wrong(outputs: Outputs, y: NDArray[Any]) -> Mask:
    differs = outputs.predictions.reshape(y.shape) != y
    is_wrong: Mask = differs.reshape(len(y), -1).any(axis=1)
    return is_wrong
