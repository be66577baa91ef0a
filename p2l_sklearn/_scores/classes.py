"""A classifier's losses, and the sets of classes that invert them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.outputs import Outputs, columns_of, protected
from p2l_sklearn._data.rows import take
from p2l_sklearn._engine.ranking import Floats, Mask, Positions, Scores
from p2l_sklearn._naming import stored
from p2l_sklearn._scores.base import Score, exceeds, name_of, one_for_each_row


@dataclass(frozen=True)
class ClassScore(Score):
    """A misclassified row fails, whatever its loss."""

    classifies = True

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
    ) -> Scores:
        """Let the model's own predictions decide, whatever its scores say."""
        fails, losses = super().of_outputs(outputs, y, model, X)
        return Scores(fails | _is_wrong(outputs, y), losses)

    def failures_of_model(self, model: Any, X: Any, y: NDArray[Any]) -> Scores:
        """Ask for the scores of the misclassified rows alone."""
        if self.threshold is not None:
            return self.of_model(model, X, y)
        return _mistakes(
            np.ravel(model.predict(protected(model, X))) != y,
            lambda wrong: self.of_model(model, take(X, wrong), y[wrong]),
        )

    def failures_of_outputs(self, outputs: Outputs, y: NDArray[Any]) -> Scores:
        """Work out the losses of the misclassified rows alone."""
        predictions, classes, scores = outputs
        if self.threshold is not None or scores is None:
            return self.of_outputs(outputs, y)
        return _mistakes(
            _is_wrong(outputs, y),
            lambda wrong: self.of_outputs(
                Outputs(predictions[wrong], classes, scores[wrong]), y[wrong]
            ),
        )

    def region(self, has_target: bool) -> str | None:
        """Sets need the loss of a K-th pick."""
        return "set" if has_target else None

    def sets(
        self, model: Any, X: Any, classes: NDArray[Any], reach: float | None
    ) -> Mask:
        """Return the prediction and each class whose loss is within reach."""
        outputs = self.read(model, X)
        count = len(outputs.predictions)
        if reach is None:
            return np.ones((count, len(classes)), dtype=bool)
        losses = [
            self.of_outputs(outputs, classes[np.full(count, column)], model, X).losses
            for column in range(len(classes))
        ]
        predicted = outputs.predictions.reshape(-1, 1) == classes
        sets: Mask = (np.column_stack(losses) <= reach) | predicted
        return sets

    def failure(self, threshold: float | None) -> str:
        """Say what a failing row does."""
        stricter = "" if threshold is None else f" or {exceeds(self.name, threshold)}"
        return f"is misclassified{stricter}"

    def _of_scores(self, scores: Floats, own: Positions) -> Floats:
        raise NotImplementedError

    def _without_scores(self, is_wrong: Mask, n_classes: int) -> Floats:
        return is_wrong.astype(float)


@stored
@dataclass(frozen=True)
class Margin(ClassScore):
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
class CrossEntropy(ClassScore):
    """Minus the log of the row's own probability."""

    name = "cross entropy"
    methods = ("predict_proba",)

    def _of_scores(self, scores: Floats, own: Positions) -> Floats:
        losses: Floats = -np.log(scores[np.arange(len(own)), own])
        return losses


@stored
@dataclass(frozen=True)
class OwnClassLoss(ClassScore):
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
        losses = self.function(model, protected(model, X), y.copy())
        return np.where(known, one_for_each_row(losses, len(y), self.name), np.inf)


def _is_wrong(outputs: Outputs, y: NDArray[Any]) -> Mask:
    is_wrong: Mask = outputs.predictions.reshape(y.shape) != y
    return is_wrong


def _mistakes(fails: Mask, score: Callable[[Positions], Scores]) -> Scores:
    wrong, losses = np.flatnonzero(fails), np.zeros(len(fails))
    if len(wrong):
        losses[wrong] = score(wrong).losses
    return Scores(fails, losses)
