"""Rows with no target, which are all taken to be normal."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import IsolationForest

from p2l_sklearn._losses.base import Loss
from p2l_sklearn._losses.outliers import OutlierScore
from p2l_sklearn._models.constant import ConstantDetector
from p2l_sklearn._models.parts import is_net
from p2l_sklearn._models.pipelines import final_estimator
from p2l_sklearn._naming import stored
from p2l_sklearn._tasks.base import Task


@stored
@dataclass(frozen=True)
class Outliers(Task):
    """Any y is ignored. The right answer for every row is 1, an inlier."""

    estimator_type = "outlier_detector"
    method = "score_samples"
    losses: ClassVar[Mapping[str, type[Loss]]] = {"auto": OutlierScore}

    def default_estimator(self) -> Any:
        """Return an isolation forest."""
        return IsolationForest()

    def constant_model(self) -> Any:
        """Return a model that gives every row the same score."""
        return ConstantDetector()

    def check_y(self, y: Any, base: Any, n_rows: int) -> NDArray[Any]:
        """Return a 1 for each row."""
        return np.ones(n_rows, dtype=int)

    def check_model(self, name: str, model: Any) -> None:
        """Refuse a bare net, as nothing says what its criterion compares with."""
        if is_net(final_estimator(model)):
            raise ValueError(
                f"{name} is a skorch net, and there is no y to train it on. Wrap it in "
                "an estimator of your own, with fit(X, y=None) and score_samples(X)."
            )
