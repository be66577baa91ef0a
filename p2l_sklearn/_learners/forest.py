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
from p2l_sklearn._scores.base import Score


class ForestLearner(Learner):
    """Replaces the oldest trees with ones grown on the whole list."""

    kind = "forest"
    is_set_by_first_list = True

    def __init__(self, score: Score, renewed: float, per_growth: float = 0) -> None:
        super().__init__(score)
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
        # A large round needs more trees to carry its picks.
        share = max(self._renewed, self._per_growth * (len(data) / self._size - 1))
        count = math.ceil(min(share, 1) * estimator.n_estimators)
        fresh = clone(estimator)
        seed = int(check_random_state(fresh.random_state).randint(2**31))
        fresh.set_params(n_estimators=count, random_state=derive(seed, len(data)))
        if not np.array_equal(_grow(fresh, data).classes_, self.model.classes_):
            return False
        model = copy(self.model)
        model.estimators_ = self.model.estimators_[count:] + fresh.estimators_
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
