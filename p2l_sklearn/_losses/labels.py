"""The losses of a row with several labels: each is that of the row's worst label."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._engine.ranking import Floats, Mask
from p2l_sklearn._losses.base import name_of, one_for_each_row
from p2l_sklearn._losses.classes import ClassLoss, CrossEntropy, Margin
from p2l_sklearn._models.labels import (
    by_label_and_value,
    own_probabilities,
    predicted_labels,
)
from p2l_sklearn._models.outputs import Outputs
from p2l_sklearn._models.pipelines import copy_if_pipeline
from p2l_sklearn._naming import stored


@dataclass(frozen=True)
class LabelLoss(ClassLoss):
    """A row fails if any label is wrong. Each label is two classes, 0 and 1.

    The outputs' scores have shape (rows, labels, 2), for those two classes.
    """

    wrong = "has a wrong label"

    def read(self, model: Any, X: Any) -> Outputs:
        """Return the predictions, and the first kind of scores that the model has."""
        return self._add_scores(self.predict(model, X), model, X)

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return each row's largest loss."""
        largest: Floats = self._by_label(outputs, y).max(axis=1)
        return largest

    def predict(self, model: Any, X: Any) -> NDArray[Any]:
        """Return 0 or 1, rows by labels."""
        return predicted_labels(model, X)

    def sets(self, model: Any, X: Any, classes: NDArray[Any], largest: float) -> Mask:
        """Mark the predicted labels, and each whose own loss as a 1 is small enough.

        A row that was not ranked among the picks is either predicted rightly, or has
        no label with a loss above ``largest``. Either way its true labels are marked.
        """
        outputs = self.read(model, X)
        with np.errstate(all="ignore"):
            losses = self._by_label(outputs, np.ones_like(outputs.predictions))
        sets: Mask = ~(losses > largest) | (outputs.predictions == 1)
        return sets

    def _add_scores(self, predictions: NDArray[Any], model: Any, X: Any) -> Outputs:
        method = next((name for name in self.methods if hasattr(model, name)), None)
        if method is None:
            return Outputs(predictions)
        if method == "predict_proba":
            scores = by_label_and_value(own_probabilities(model, X))
        else:
            signed = model.decision_function(copy_if_pipeline(model, X))
            scores = np.stack([np.zeros_like(signed), signed], axis=2, dtype=float)
        return Outputs(predictions, scores=scores)

    def _by_label(self, outputs: Outputs, y: NDArray[Any]) -> Floats:
        if outputs.scores is None:
            return np.asarray(outputs.predictions != y, dtype=float)
        losses = self._of_scores(outputs.scores.reshape(y.size, 2), y.ravel())
        return losses.reshape(y.shape)


@stored
@dataclass(frozen=True)
class LabelMargin(LabelLoss, Margin):
    """The largest margin over the labels."""


@stored
@dataclass(frozen=True)
class LabelCrossEntropy(LabelLoss, CrossEntropy):
    """The largest cross entropy over the labels."""


@stored
@dataclass(frozen=True)
class OwnLabelLoss(LabelLoss):
    """The user's function of (estimator, X, y)."""

    function: Callable[[Any, Any, Any], Any]
    given_name: str | None = None

    reads_outputs_alone = False

    @property
    def name(self) -> str:
        """The function's name."""
        return name_of(self.function, self.given_name)

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Call the function."""
        losses = self.function(model, copy_if_pipeline(model, X), y.copy())
        return one_for_each_row(losses, len(y), self.name)

    def region(self, has_target: bool) -> str | None:
        """None: a loss for the whole row says nothing about a single label."""
        return None
