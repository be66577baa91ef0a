"""Continuing from the last round's weights, through ``warm_start=True``."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.base import clone
from sklearn.neural_network import MLPClassifier, MLPRegressor

from p2l_sklearn._core.loop import Positions
from p2l_sklearn._data.converted import Converted, apply_to_blocks
from p2l_sklearn._data.losses import Loss
from p2l_sklearn._data.outputs import Outputs
from p2l_sklearn._data.table import Source
from p2l_sklearn._learners.base import Learner

# A list, because forests and boosters have the parameter too and ignore new rows.
_LINEAR = (
    linear_model.ElasticNet,
    linear_model.GammaRegressor,
    linear_model.HuberRegressor,
    linear_model.LogisticRegression,
    linear_model.Perceptron,
    linear_model.PoissonRegressor,
    linear_model.SGDClassifier,
    linear_model.SGDRegressor,
    linear_model.TweedieRegressor,
)
_MLP = (MLPClassifier, MLPRegressor)


def learns_from_new_rows(estimator: Any) -> bool:
    """Tell whether ``warm_start=True`` makes this estimator learn a longer list."""
    params = estimator.get_params(deep=False)
    if "warm_start" not in params or params.get("solver") == "liblinear":
        return False
    is_known = isinstance(estimator, _LINEAR + _MLP)
    return bool(getattr(estimator, "p2l_warm_start", is_known))


class WarmLearner(Learner):
    """Refits a copy of the last model with ``warm_start=True``."""

    kind = "warm"
    _size = 0  # The length of the list that was last fitted.

    def __init__(self, source: Source, loss: Loss) -> None:
        super().__init__(
            source if isinstance(source, Converted) else Converted(source), loss
        )

    def start(self, estimator: Any, rows: Positions) -> None:
        """Fit a clone."""
        self._fit(clone(estimator), rows)

    def adopt(self, estimator: Any, initial: Any) -> bool:
        """Continue a model of the same class."""
        self.model = initial
        return type(initial) is type(estimator)

    def resume(self, estimator: Any, rows: Positions) -> bool:
        """Refit from the last weights, unless the set of classes has changed."""
        if self.loss.classifies:
            known = self.model.classes_
            labels = np.unique(self.source.targets(rows[self._size :])[0])
            # A model fitted elsewhere may also know classes that this list lacks.
            if not np.isin(labels, known).all() or (
                not self._size and len(labels) < len(known)
            ):
                return False
        params = {**clone(estimator).get_params(deep=False), "warm_start": True}
        model = deepcopy(self.model).set_params(**params)
        if isinstance(model, _MLP) and hasattr(model, "best_loss_"):
            # The last list's best score would stop the training after one epoch.
            model.best_loss_, model.best_validation_score_ = np.inf, -np.inf
        self._fit(model, rows)
        return True

    def guide(self) -> Iterable[tuple[Positions, Outputs]]:
        """Read a linear classifier's predictions off its scores, to save a pass."""
        if isinstance(self.model, _LINEAR) and self.loss.function == "margin":
            return apply_to_blocks(self.source, self._linear_outputs)
        return super().guide()

    def _fit(self, model: Any, rows: Positions) -> None:
        y, params = self.source.targets(rows)
        model.fit(self.source.features(rows), y, **params)
        self.model, self._size = model, len(rows)

    def _linear_outputs(self, X: Any) -> Outputs:
        scores = np.asarray(self.model.decision_function(X), dtype=float)
        best = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).view(np.int8)
        return Outputs(self.model.classes_.take(best), self.model.classes_, scores)
