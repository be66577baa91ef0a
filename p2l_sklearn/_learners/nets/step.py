"""A net as the last step of a Pipeline that must be fitted whole, by its own rules."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._learners.cloning import fresh
from p2l_sklearn._learners.cold import ColdLearner
from p2l_sklearn._learners.nets.learner import NetLearner
from p2l_sklearn._scores.base import Score


class NetAtEndLearner(ColdLearner):
    """Fits a Pipeline such as imbalanced-learn's cold, converting the net's rows."""

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Fit the Pipeline around a stand-in, then put the trained net in its place."""
        pipeline = fresh(estimator)
        name, net = pipeline.steps[-1]
        pipeline.steps[-1] = name, _NetStep(net, self.score)
        super().start(pipeline, data)
        self.model.steps[-1] = name, self.model.steps[-1][1].model_

    def _try_codes(self, estimator: Any, data: TrainingList) -> bool:
        return False  # The net's own learner codes the labels.


class _NetStep(BaseEstimator):
    def __init__(self, net: Any, loss: Score) -> None:
        self.net = net
        self.loss = loss

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        learner = NetLearner(self.loss)
        learner.start(self.net, TrainingList(X, np.asarray(y), params))
        self.model_ = learner.finish()
        return self
