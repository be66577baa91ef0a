"""The models that the loop starts from until the base estimator can be fitted."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from p2l_sklearn._data.rows import indexable, n_rows
from p2l_sklearn._naming import stored


@stored
class ConstantClassifier(ClassifierMixin, BaseEstimator):
    """Predict the commonest label. Unlike a dummy, it can be fitted on no rows."""

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Count the labels."""
        self.classes_, counts = np.unique(y, return_counts=True)
        self.shares_ = counts / max(1, len(y))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the commonest label. With no labels, raise: every row fails."""
        return np.asarray(self.classes_[_repeat(self.shares_.argmax(), X)])

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return the labels' shares."""
        return _repeat(self.shares_, X)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the labels' shares or, for two labels, their difference."""
        shares = self.shares_
        return _repeat(shares[1] - shares[0] if len(shares) == 2 else shares, X)


@stored
class ConstantLabels(ConstantClassifier):
    """Predict each label's commoner value, or none when fitted on no rows."""

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Count each label's rows."""
        self.shares_ = y.sum(axis=0) / max(1, len(y))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the labels that most rows have."""
        return _repeat((self.shares_ > 0.5).astype(int), X)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the share of rows with each label, less the share without."""
        return _repeat(2 * self.shares_ - 1, X)


@stored
class ConstantRegressor(RegressorMixin, BaseEstimator):
    """Predict the mean target, or zero when fitted on no rows."""

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Average the targets."""
        self.constant_ = y.sum(axis=0, dtype=float) / max(1, len(y))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the mean target."""
        return _repeat(self.constant_, X)


@stored
class ConstantDetector(BaseEstimator):
    """Find every row equally normal."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn nothing."""
        return self

    def score_samples(self, X: Any) -> NDArray[Any]:
        """Return zeros."""
        return _repeat(0.0, X)


def _repeat(value: Any, X: Any) -> NDArray[Any]:
    return np.repeat(np.asarray(value)[None], n_rows(indexable(X)) or 0, axis=0)
