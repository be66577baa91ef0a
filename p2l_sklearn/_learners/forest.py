"""Refits that keep most of a forest's trees.

Every cold refit of a forest makes new mistakes, and each of them counts as a pick.
"""

import math
from copy import copy
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import clone
from sklearn.utils import check_random_state

from p2l_sklearn._core.loop import Positions
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._learners.seeding import derive

_RENEWED = 0.1  # More gave looser bounds, and fewer a worse model.


def has_renewable_trees(estimator: Any) -> bool:
    """Tell whether this is a forest whose trees can be replaced one by one."""
    forests = (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)
    return type(estimator) in forests and not estimator.oob_score


class ForestLearner(Learner):
    """Replaces the oldest trees with ones grown on the whole list."""

    kind = "forest"
    is_set_by_first_list = True

    def start(self, estimator: Any, rows: Positions) -> None:
        """Grow every tree."""
        self.model = self._grow(clone(estimator), rows)

    def resume(self, estimator: Any, rows: Positions) -> bool:
        """Replace some trees, unless a class is new."""
        count = math.ceil(_RENEWED * estimator.n_estimators)
        fresh = clone(estimator)
        seed = int(check_random_state(fresh.random_state).randint(2**31))
        fresh.set_params(n_estimators=count, random_state=derive(seed, len(rows)))
        self._grow(fresh, rows)
        if not np.array_equal(fresh.classes_, self.model.classes_):
            return False
        model = copy(self.model)
        model.estimators_ = self.model.estimators_[count:] + fresh.estimators_
        self.model = model
        return True

    def _grow(self, forest: Any, rows: Positions) -> Any:
        y, params = self.source.targets(rows)
        return forest.fit(self.source.features(rows), y, **params)
