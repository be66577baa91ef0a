"""Fitted models of several labels, around bases that need help with them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from p2l_sklearn._engine.ranking import Mask
from p2l_sklearn._models.adapters import Adapter
from p2l_sklearn._models.labels import (
    by_label_and_value,
    own_probabilities,
    predicted_labels,
)
from p2l_sklearn._models.pipelines import copy_if_pipeline
from p2l_sklearn._naming import stored

_CERTAIN = np.finfo(np.float32).max  # As a score. Metrics refuse an infinite one.


@stored
class WithConstantLabels(ClassifierMixin, Adapter):
    """Predicts ``values`` for the labels that were constant in the training list."""

    def __init__(self, estimator: Any, is_constant: Mask, values: NDArray[Any]) -> None:
        self.estimator = estimator
        self.is_constant = is_constant
        self.values = values

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict 0 or 1 for each label."""
        found = predicted_labels(self.estimator, X)
        return np.where(self.is_constant, self.values, found)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Return the base's probabilities in its shape, certain for those labels."""
        found = own_probabilities(self.estimator, X)
        if not isinstance(found, list):
            return np.where(self.is_constant, self.values, found)
        for label in np.flatnonzero(self.is_constant):
            found[label] = np.eye(2)[np.full(len(found[label]), self.values[label])]
        return found

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the base's scores, with the lowest or the highest for those labels."""
        found = self.estimator.decision_function(copy_if_pipeline(self.estimator, X))
        certain = np.where(self.values, _CERTAIN, -_CERTAIN)
        return np.where(self.is_constant, certain, np.asarray(found))


@stored
class AdaptedLabels(ClassifierMixin, Adapter):
    """A net with one output for each label."""

    def __init__(self, estimator: Any, prepare: Callable[[Any], Any]) -> None:
        self.estimator = estimator
        self.prepare = prepare

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict each label that is more likely than not."""
        labels: NDArray[Any] = by_label_and_value(self.predict_proba(X)).argmax(axis=2)
        return labels

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return the net's probabilities, in its own shape."""
        return self._call("predict_proba", X)
