"""A target for one class: its rows' loss alone, and the model with the cut-off."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from p2l_sklearn._engine.ranking import Floats, Mask
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._losses.rounding import Precision
from p2l_sklearn._models.adapters import WithCutOff
from p2l_sklearn._models.outputs import Outputs
from p2l_sklearn._naming import stored


@stored
@dataclass(frozen=True)
class OneClass(Loss):
    """Another loss, on the rows of one class, whatever the model predicts."""

    inner: Loss
    label: Any

    @property
    def name(self) -> str:
        """The inner loss's name."""
        return self.inner.name

    @property
    def reads_outputs_alone(self) -> bool:
        """Whether the inner loss does."""
        return self.inner.reads_outputs_alone

    @property
    def finds_threshold(self) -> bool:
        """The cut-off is always found."""
        return True

    def ranked(self, y: NDArray[Any]) -> Mask:
        """Only this class's rows are ranked."""
        is_member: Mask = y == self.label
        return is_member

    def read(self, model: Any, X: Any) -> Outputs:
        """Return the outputs from before the cut-off."""
        return self.inner.read(_uncut(model), X)

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return the inner losses."""
        return self.inner.losses(outputs, y, _uncut(model), X)

    def precision(self, model: Any, X: Any, y: NDArray[Any]) -> Precision:
        """Return the inner loss's."""
        return self.inner.precision(_uncut(model), X, y)

    def predict(self, model: Any, X: Any) -> NDArray[Any]:
        """Return the labels, as the inner loss does."""
        return self.inner.predict(model, X)

    def certified_model(self, model: Any, threshold: float | None) -> Any:
        """Apply the cut-off, unless none can be certified."""
        if threshold is None or threshold == np.inf:
            return model
        return CutOffClassifier(model, self, threshold)

    def failure(self, threshold: float | None) -> str:
        """Say what a failing row of the class does."""
        return "is missed"


@stored
class CutOffClassifier(ClassifierMixin, WithCutOff):
    """Predicts the target class wherever its loss is at most the cut-off."""

    def __init__(self, estimator: Any, loss: OneClass, cut_off: float) -> None:
        self.estimator = estimator
        self.loss = loss
        self.cut_off = cut_off

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the target class, or else the best of the others."""
        label, outputs = self.loss.label, self.loss.read(self.estimator, X)
        predictions = outputs.predictions.ravel()
        classes = (
            np.unique([*predictions, label])
            if outputs.classes is None
            else outputs.classes
        )
        own = np.flatnonzero(classes == label)[0]
        y = classes[np.full(len(predictions), own)]
        losses = self.loss.of_outputs(outputs, y, self.estimator, X).losses
        others = np.delete(np.arange(len(classes)), own) if len(classes) > 1 else [own]
        best = np.full(len(y), others[0])
        if outputs.scores is not None and outputs.scores.ndim == 2:
            best = np.take(others, outputs.scores[:, others].argmax(axis=1))
        otherwise = np.where(predictions == label, classes[best], predictions)
        return np.where(losses <= self.cut_off, y, otherwise)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return the base's probabilities, which the cut-off does not move."""
        return self._call("predict_proba", X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the base's scores, which the cut-off does not move."""
        return self._call("decision_function", X)


def _uncut(model: Any) -> Any:
    return model.estimator if isinstance(model, CutOffClassifier) else model
