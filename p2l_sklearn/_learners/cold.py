"""Refitting a fresh clone, which works for any estimator."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from p2l_sklearn._core.loop import Positions
from p2l_sklearn._data.adapters import AdaptedClassifier
from p2l_sklearn._errors import NEVER_ABSORBED
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.parts import parts


class ColdLearner(Learner):
    """Fits a clone on the labels as they are or, if it refuses them, on codes."""

    def start(self, estimator: Any, rows: Positions) -> None:
        """Fit a clone."""
        y, params = self.source.targets(rows)
        try:
            self.model = self._fit(estimator, rows, y, params)
        except NEVER_ABSORBED:
            raise
        except Exception:
            if not (self.loss.classifies and self._try_codes(estimator, rows)):
                raise

    def _fit(
        self, estimator: Any, rows: Positions, y: NDArray[Any], params: dict[str, Any]
    ) -> Any:
        model = clone(estimator)
        model.fit(self.source.features(rows), y, **params)
        return model

    def _try_codes(self, estimator: Any, rows: Positions) -> bool:
        """Fit on the labels 0..c-1, which XGBoost and its like insist on."""
        y, params = self.source.targets(rows)
        # The codes come from this list alone, never from all of y.
        classes, coded = np.unique(y, return_inverse=True)
        is_coded = y.dtype.kind in "iu" and np.array_equal(y, coded)
        if is_coded or _names_labels(estimator):
            return False
        with suppress(Exception):  # The caller raises the error for the real labels.
            model = self._fit(estimator, rows, coded, params)
            self.model = AdaptedClassifier(model, classes, np.arange(len(classes)))
            return True
        return False


def _names_labels(estimator: Any) -> bool:
    """Tell whether a parameter would change its meaning if the labels were coded."""
    return any(
        isinstance(getattr(part, "class_weight", None), dict)
        for part in parts(estimator)
    )
