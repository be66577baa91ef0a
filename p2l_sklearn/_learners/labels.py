"""Cold refits on several labels, of which some may be constant in the training list."""

from dataclasses import replace
from typing import Any

import numpy as np

from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._errors import Attempt
from p2l_sklearn._learners.cold import ColdLearner
from p2l_sklearn._models.label_adapters import WithConstantLabels


class LabelsLearner(ColdLearner):
    """Predicts a label as constant until a pick shows its other value.

    That is judged on the training list alone. Dropping the labels that are constant
    in all of y would let unpicked rows shape the model.
    """

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Fit a clone on every column, so that settings for each keep their places."""
        values = data.y[0].copy()
        is_constant = (data.y == values).all(axis=0)
        if not is_constant.any():
            super().start(estimator, data)
            return
        with Attempt() as attempt:
            super().start(estimator, data)
        if attempt.error:  # It may need both values. What it learns there is not used.
            alternating = np.arange(len(data))[:, None] % 2
            y = np.where(is_constant, alternating, data.y)
            super().start(estimator, replace(data, y=y))
        self.model = WithConstantLabels(self.model, is_constant, values)
