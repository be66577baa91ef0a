"""Continuing from the last round's weights, through ``warm_start=True``."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.neural_network import MLPClassifier, MLPRegressor

from p2l_sklearn._model.composite import clone_any
from p2l_sklearn._refit.learner import Learner
from p2l_sklearn._rows import TrainingList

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
_LARGE_ROUND = 25  # Further epochs on this many new hard rows would overfit an MLP.


class WarmLearner(Learner):
    """Refits a copy of the last model with ``warm_start=True``."""

    kind = "warm"
    can_resume = resumes_from_weights = True
    is_slow = False
    _size = 0  # The length of the list that was last fitted.

    @staticmethod
    def suits(estimator: Any) -> bool:
        """Tell whether ``warm_start=True`` makes this estimator learn a longer list."""
        params = estimator.get_params(deep=False)
        if "warm_start" not in params or params.get("solver") == "liblinear":
            return False
        is_known = isinstance(estimator, _LINEAR + _MLP)
        return bool(getattr(estimator, "p2l_warm_start", is_known))

    def start(self, estimator: Any, data: TrainingList) -> None:
        self.model, self._size = data.fit(clone_any(estimator)), len(data)

    def adopt(self, estimator: Any, initial: Any, data: TrainingList) -> bool:
        """Continue a model of the same class."""
        self.model = initial
        return type(initial) is type(estimator)

    def resume(self, estimator: Any, data: TrainingList) -> bool:
        """Refit from the last weights, unless a cold start is needed or better."""
        is_large = 0 < self._size <= len(data) - _LARGE_ROUND
        restarts = is_large and self.may_restart and isinstance(self.model, _MLP)
        if restarts or not self._has_same_classes(data):
            return False
        params = {**clone_any(estimator).get_params(deep=False), "warm_start": True}
        model = deepcopy(self.model).set_params(**params)
        if isinstance(model, _MLP) and hasattr(model, "best_loss_"):
            # The last list's best score would stop the training after one epoch.
            model.best_loss_, model.best_validation_score_ = np.inf, -np.inf
        self.model, self._size = data.fit(model), len(data)
        return True

    def _has_same_classes(self, data: TrainingList) -> bool:
        known = self.task.classes_of(self.model)
        new = self.task.classes(data.y[self._size :])
        # A model fitted elsewhere may also know classes that this list lacks.
        lacks_some = not self._size and len(new) < len(known)
        return bool(np.isin(new, known).all()) and not lacks_some
