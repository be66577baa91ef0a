"""Refitting a fresh clone, which works for any estimator."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.adapters import AdaptedClassifier
from p2l_sklearn._data.outputs import (
    Outputs,
    columns_of,
    from_scores,
    is_one_vs_one,
    protected,
)
from p2l_sklearn._data.rows import indexable, take
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._engine.ranking import Positions
from p2l_sklearn._errors import NEVER_ABSORBED
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.cloning import fresh
from p2l_sklearn._learners.parts import has_finite_scores, parts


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

    def outputs(self, prepared: Any) -> Outputs:
        """Read the predictions off the scores, to save a pass. They set weights."""
        methods = [name for name in self.score.methods if hasattr(self.model, name)]
        classes = np.asarray(getattr(self.model, "classes_", []))
        if not (
            methods and len(classes) > 1 and has_finite_scores(self.model)
        ) or is_one_vs_one(self.model):
            return super().outputs(prepared)
        return from_scores(getattr(self.model, methods[0])(prepared), classes)

    def _try_codes(self, estimator: Any, data: TrainingList) -> bool:
        """Fit on the labels 0..c-1, which XGBoost and its like insist on."""
        classes, coded = np.unique(data.y, return_inverse=True)
        is_coded = data.y.dtype.kind in "iu" and np.array_equal(data.y, coded)
        if is_coded or _names_labels(estimator):
            return False
        with suppress(Exception):  # The caller raises the error for the real labels.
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
    return replace(data, X=protected(estimator, data.X)).fit(fresh(estimator))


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
