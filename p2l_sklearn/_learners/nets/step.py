"""A net as the last step of a Pipeline that must be fitted whole, by its own rules."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._learners.cold import ColdLearner
from p2l_sklearn._learners.nets.learner import NetLearner
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._models.cloning import clone_any
from p2l_sklearn._tasks.base import Task


class NetAtEndLearner(ColdLearner):
    """Fits a Pipeline such as imbalanced-learn's cold, converting the net's rows."""

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Fit the Pipeline with its net wrapped, then unwrap the trained net."""
        pipeline = clone_any(estimator)
        name, net = pipeline.steps[-1]
        pipeline.steps[-1] = name, _NetStep(net, self.task, self.loss)
        super().start(pipeline, data)
        self.model.steps[-1] = name, self.model.steps[-1][1].model_

    def _try_codes(self, estimator: Any, data: TrainingList) -> bool:
        return False  # The net's own learner codes the labels.


class _NetStep(BaseEstimator):
    def __init__(self, net: Any, task: Task, loss: Loss) -> None:
        self.net = net
        self.task = task
        self.loss = loss

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        learner = NetLearner(self.task, self.loss)
        learner.start(self.net, TrainingList(X, np.asarray(y), params))
        self.model_ = learner.finish()
        return self
