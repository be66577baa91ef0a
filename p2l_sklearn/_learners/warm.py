"""Continuing from the last round's weights, through ``warm_start=True``."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.neural_network import MLPClassifier, MLPRegressor

from p2l_sklearn._data.outputs import Outputs, from_scores
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.cloning import fresh
from p2l_sklearn._scores.base import Score
from p2l_sklearn._scores.classes import Margin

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


class WarmLearner(Learner):
    """Refits a copy of the last model with ``warm_start=True``."""

    kind = "warm"
    _size = 0  # The length of the list that was last fitted.

    def __init__(self, score: Score, restarts_mlp_at: int | None = None) -> None:
        super().__init__(score)
        self._restarts_mlp_at = restarts_mlp_at or np.inf

    @staticmethod
    def suits(estimator: Any) -> bool:
        """Tell whether ``warm_start=True`` makes this estimator learn a longer list."""
        params = estimator.get_params(deep=False)
        if "warm_start" not in params or params.get("solver") == "liblinear":
            return False
        is_known = isinstance(estimator, _LINEAR + _MLP)
        return bool(getattr(estimator, "p2l_warm_start", is_known))

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Fit a clone."""
        self.model, self._size = data.fit(fresh(estimator)), len(data)

    def adopt(self, estimator: Any, initial: Any, data: TrainingList) -> bool:
        """Continue a model of the same class."""
        self.model = initial
        return type(initial) is type(estimator)

    def resume(self, estimator: Any, data: TrainingList) -> bool:
        """Refit from the last weights, unless a cold start is needed or better."""
        is_large = 0 < self._size <= len(data) - self._restarts_mlp_at
        if is_large and isinstance(self.model, _MLP):
            return False  # Further epochs on many hard rows would learn them by heart.
        if self.score.classifies:
            known = self.model.classes_
            labels = np.unique(data.y[self._size :])
            # A model fitted elsewhere may also know classes that this list lacks.
            if not np.isin(labels, known).all() or (
                not self._size and len(labels) < len(known)
            ):
                return False
        params = {**fresh(estimator).get_params(deep=False), "warm_start": True}
        model = deepcopy(self.model).set_params(**params)
        if isinstance(model, _MLP) and hasattr(model, "best_loss_"):
            # The last list's best score would stop the training after one epoch.
            model.best_loss_, model.best_validation_score_ = np.inf, -np.inf
        self.model, self._size = data.fit(model), len(data)
        return True

    def outputs(self, prepared: Any) -> Outputs:
        """Read a linear classifier's predictions off its scores, to save a pass."""
        if not (isinstance(self.model, _LINEAR) and isinstance(self.score, Margin)):
            return super().outputs(prepared)
        return from_scores(self.model.decision_function(prepared), self.model.classes_)
