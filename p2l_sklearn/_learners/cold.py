"""Refitting a fresh clone, which works for any estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.rows import indexable, take
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._engine.ranking import Positions
from p2l_sklearn._errors import Attempt
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._models.adapters import AdaptedClassifier
from p2l_sklearn._models.cloning import clone_any
from p2l_sklearn._models.outputs import columns_of
from p2l_sklearn._models.parts import parts
from p2l_sklearn._models.pipelines import copy_if_pipeline


class ColdLearner(Learner):
    """Fits a clone on the labels as they are or, if it refuses them, on codes."""

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Fit a clone."""
        with Attempt() as attempt:
            self.model = _fit_clone(estimator, data)
        if attempt.error and not self._try_codes(estimator, data):
            raise attempt.error

    def _try_codes(self, estimator: Any, data: TrainingList) -> bool:
        """Fit on the labels 0..c-1, which XGBoost and its like insist on."""
        classes = self.task.classes(data.y)
        if not len(classes):
            return False
        coded = np.searchsorted(classes, data.y)
        is_coded = data.y.dtype.kind in "iu" and np.array_equal(data.y, coded)
        if is_coded or _names_labels(estimator):
            return False
        with Attempt():  # The caller raises the error for the real labels.
            params = {
                name: [_coded(X, y, classes) for X, y in value]
                if name.endswith("eval_set") and value
                else value
                for name, value in data.params.items()
            }
            model = _fit_clone(estimator, replace(data, y=coded, params=params))
            self.model = AdaptedClassifier(model, classes, np.arange(len(classes)))
            return True
        return False


def _fit_clone(estimator: Any, data: TrainingList) -> Any:
    return replace(data, X=copy_if_pipeline(estimator, data.X)).fit(
        clone_any(estimator)
    )


def _coded(X: Any, y: Any, classes: NDArray[Any]) -> tuple[Any, Positions]:
    """Code validation labels too, and drop the rows of classes not yet met."""
    codes = columns_of(np.ravel(y), classes)
    known = np.flatnonzero(codes >= 0)
    return take(indexable(X), known), codes[known]


def _names_labels(estimator: Any) -> bool:
    """Tell whether a parameter would change its meaning if the labels were coded."""
    return any(
        isinstance(getattr(part, "class_weight", None), dict)
        for part in parts(estimator)
    )
