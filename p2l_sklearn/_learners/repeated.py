"""Weights as repeated rows, for an estimator that is slow with ``sample_weight``."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils.validation import has_fit_parameter

from p2l_sklearn._data.rows import repeats, take
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._learners.cold import ColdLearner
from p2l_sklearn._models.cloning import clone_any

_AUTO_STOPS_ABOVE = 10_000  # Rows, as scikit-learn documents for early_stopping="auto".


class RepeatingLearner(ColdLearner):
    """Refits HistGradientBoosting cold. Its weighted binning costs several fits."""

    @staticmethod
    def suits(estimator: Any) -> bool:
        """Tell whether this is that booster, and takes validation rows apart."""
        is_booster = type(estimator) is HistGradientBoostingClassifier
        return is_booster and has_fit_parameter(estimator, "X_val")

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Fit a clone."""
        model = clone_any(estimator)
        if data.weights is None or data.params:
            self.model = data.fit(model)
            return
        stops = model.early_stopping
        stops = len(data) > _AUTO_STOPS_ABOVE if stops == "auto" else stops
        rows, params = repeats(data.weights), {}
        if stops and (size := model.validation_fraction):
            # A row's copies must not fall on both sides of the validation split.
            count = size if size >= 1 else round(size * len(data))
            order = np.random.default_rng(len(data)).permutation(len(data))
            # Each class's first row is trained on, so that none goes missing.
            _, firsts = np.unique(data.y, return_index=True)
            is_held = np.isin(rows, np.setdiff1d(order[:count], firsts))
            rows, held = rows[~is_held], rows[is_held]
            params = {"X_val": take(data.X, held), "y_val": data.y[held]}
        repeated = replace(data, X=take(data.X, rows), y=data.y[rows], weights=None)
        self.model = replace(repeated, params=params).fit(
            model.set_params(early_stopping=stops)
        )
