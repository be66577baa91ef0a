"""Refits that keep most of a forest's trees.

Every cold refit of a forest makes new mistakes, and each of them counts as a pick.
"""

import math
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import clone
from sklearn.utils import check_random_state

from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.seeding import derive
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._tasks.base import Task


class ForestLearner(Learner):
    """Replaces the oldest trees with ones grown on the whole list."""

    kind = "forest"
    can_resume = True
    is_set_by_first_list = True

    def __init__(
        self, task: Task, loss: Loss, renewed: float, per_growth: float = 0
    ) -> None:
        """A round renews a share of the trees: ``renewed``, or more if it is large.

        That is ``per_growth`` times the share by which the list grew.
        """
        super().__init__(task, loss)
        self._renewed, self._per_growth = renewed, per_growth

    @staticmethod
    def suits(estimator: Any) -> bool:
        """Tell whether this is a forest whose trees can be replaced one by one."""
        forests = (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)
        return type(estimator) in forests and not estimator.oob_score

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Grow every tree."""
        self.model, self._size = _grow(clone(estimator), data), len(data)

    def resume(self, estimator: Any, data: TrainingList) -> bool:
        """Replace some trees, unless a class is new."""
        share = max(self._renewed, self._per_growth * (len(data) / self._size - 1))
        count = math.ceil(min(share, 1) * estimator.n_estimators)
        new = clone(estimator)
        seed = int(check_random_state(new.random_state).randint(2**31))
        new.set_params(n_estimators=count, random_state=derive(seed, len(data)))
        if not np.array_equal(_grow(new, data).classes_, self.model.classes_):
            return False
        model = copy(self.model)
        model.estimators_ = self.model.estimators_[count:] + new.estimators_
        self.model, self._size = model, len(data)
        return True


def _grow(forest: Any, data: TrainingList) -> Any:
    """Fit so that a row's chance of being in a tree follows its stand-in weight.

    A leaf is pure however often a row was drawn, so only its presence counts.
    """
    if data.weights is None or not forest.bootstrap or forest.max_samples:
        return data.fit(forest)
    chances = np.minimum((1 - 1 / math.e) * data.weights / data.weights.mean(), 0.95)
    return replace(data, weights=-np.log1p(-chances)).fit(forest)
