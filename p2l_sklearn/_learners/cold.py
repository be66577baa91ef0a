"""Refitting a fresh clone, which works for any estimator."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from p2l_sklearn._data.adapters import AdaptedClassifier
from p2l_sklearn._data.outputs import protected
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._errors import NEVER_ABSORBED
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.parts import parts


class ColdLearner(Learner):
    """Fits a clone on the labels as they are or, if it refuses them, on codes."""

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Fit a clone."""
        try:
            self.model = _fit_clone(estimator, data)
        except NEVER_ABSORBED:
            raise
        except Exception:
            if not (self.score.classifies and self._try_codes(estimator, data)):
                raise

    def _try_codes(self, estimator: Any, data: TrainingList) -> bool:
        """Fit on the labels 0..c-1, which XGBoost and its like insist on."""
        classes, coded = np.unique(data.y, return_inverse=True)
        is_coded = data.y.dtype.kind in "iu" and np.array_equal(data.y, coded)
        if is_coded or _names_labels(estimator):
            return False
        with suppress(Exception):  # The caller raises the error for the real labels.
            model = _fit_clone(estimator, replace(data, y=coded))
            self.model = AdaptedClassifier(model, classes, np.arange(len(classes)))
            return True
        return False


def _fit_clone(estimator: Any, data: TrainingList) -> Any:
    return replace(data, X=protected(estimator, data.X)).fit(clone(estimator))


def _names_labels(estimator: Any) -> bool:
    """Tell whether a parameter would change its meaning if the labels were coded."""
    return any(
        isinstance(getattr(part, "class_weight", None), dict)
        for part in parts(estimator)
    )
