"""Pick-to-Learn around a regressor."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.svm import SVR
from sklearn.utils import Tags

from p2l_sklearn._engine.ranking import Floats
from p2l_sklearn._estimators.base import BaseP2L
from p2l_sklearn._estimators.docstrings import with_shared_docs
from p2l_sklearn._estimators.inputs import tags_of
from p2l_sklearn._scores.errors import AbsoluteError


@with_shared_docs
class P2LRegressor(RegressorMixin, BaseP2L):
    """A regressor that comes with a bound on how often it errs by more than a limit.

    Parameters
    ----------
    estimator : regressor, default=None
        The base estimator, ``SVR()`` if None. **Put all preprocessing inside it**,
        as a Pipeline: a step fitted on all rows voids the certificate.
    decision_threshold : float, default=None
        A row fails if its loss exceeds this: the paper's γ. If None, the fit finds
        the threshold that it can certify at ``target_risk``.
    target_risk : float, default=None
        Certify this risk, fixed in advance, at the exact binomial level. It is 0.1
        if there is no threshold either. With a threshold, a miss warns and sets
        ``risk_bound_`` to 1.0. ``predict_interval`` is certified either way.
    loss : {"auto", "absolute_error"} or callable, default="auto"
        The absolute error, the largest over the outputs. A callable
        ``(estimator, X, y)`` returns a loss for each row, **from that row alone**.
    $parameters

    Attributes
    ----------
    decision_threshold_ : float
        The threshold in force, given or found. Infinite if none can be certified.
    $attributes

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from p2l_sklearn import P2LRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = P2LRegressor(LinearRegression(), random_state=0).fit(X, y)
    >>> model.risk_bound_ <= 0.1
    True
    >>> lower, upper = model.predict_interval(X[:3])
    """

    _classifies = False
    _default_estimator = SVR

    def predict_interval(self, X: Any) -> tuple[Floats, Floats]:
        """Return a band around the predictions. Needs the built-in loss.

        Parameters
        ----------
        X : array-like
            The rows.

        Returns
        -------
        lower, upper : ndarray
            The truth lies outside, in any output, with probability at most
            ``certificate_.miscoverage_bound``. The ends are included. The
            half-width is ``certificate_.region_threshold``.
        """
        X = self._inputs(X)
        if not isinstance(self._score, AbsoluteError):
            raise ValueError(
                "predict_interval needs the built-in loss: a threshold on your own "
                "loss says nothing about the size of an error. Fit with loss='auto'."
            )
        reach = self.certificate_.region_threshold
        return self._score.interval(
            self.estimator_, X, np.inf if reach is None else reach
        )

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), tags_of(self._base)
        tags.target_tags.multi_output = base.target_tags.multi_output
        if base.regressor_tags is not None:
            tags.regressor_tags.poor_score = base.regressor_tags.poor_score
        return tags
