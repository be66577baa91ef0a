"""Pick-to-Learn around a regressor."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from p2l_sklearn._engine.ranking import Floats
from p2l_sklearn._estimators.base import BaseP2L
from p2l_sklearn._estimators.docstrings import with_shared_docs
from p2l_sklearn._fitted.state import base_of
from p2l_sklearn._models.parts import tags_of
from p2l_sklearn._models.quantile_pair import QuantilePair
from p2l_sklearn._tasks.regression import Regression


@with_shared_docs
class P2LRegressor(RegressorMixin, BaseP2L):
    """A regressor that comes with a bound on how often it errs by more than a limit.

    Parameters
    ----------
    estimator : regressor or pair of regressors, default=None
        The base estimator, ``SVR()`` if None. **Put all preprocessing inside it**,
        as a Pipeline: a step fitted on all rows voids the certificate. With
        ``loss="quantile"`` it may be a pair ``(lower, upper)``. A parameter such as
        ``estimator__max_depth`` then reaches both, and ``estimator__lower__max_depth``
        one.
    decision_threshold : float, default=None
        A row fails if its loss exceeds this: the paper's γ. If None, the fit finds
        the threshold that it can certify at ``target_risk``. **It is in units of the
        loss**: those of y by default, and multiples of the scale with
        ``scale_estimator``. It does not shift or clip ``predict``.
    target_risk : float, default=None
        Certify this risk, fixed in advance, at the exact binomial level. It is 0.1
        if there is no threshold either. With a threshold, a miss warns and sets
        ``risk_bound_`` to 1.0. ``predict_interval`` is certified either way.
    loss : {"auto", "absolute_error", "quantile"} or callable, default="auto"
        The absolute error, the largest over the outputs. ``"quantile"`` takes a pair of
        estimators, or one that predicts a lower and an upper column. It measures how
        far the target lies outside them, and makes ``predict`` their midpoint. A
        callable ``(estimator, X, y)`` returns a loss for each row, **from that row
        alone**.
    $parameters
    scale_estimator : regressor, default=None
        Is fitted to the pretraining rows' out-of-fold absolute errors. The loss is
        then the error over its prediction, so that intervals follow the noise.
        Each of several outputs gets its own clone, and so its own width:
        ``DummyRegressor()`` gives constant ones. It gets ``groups`` if it takes them.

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

    _task = Regression()

    def __init__(
        self,
        estimator: Any = None,
        *,
        decision_threshold: float | None = None,
        target_risk: float | None = None,
        delta: float = 0.05,
        bound: str = "two-sided",
        loss: str | Callable[[Any, Any, Any], Any] = "auto",
        pretrain_size: float = 0.5,
        initial_estimator: Any = None,
        picks_per_round: str | int | Callable[[int], int] = "auto",
        max_rounds: int | None = None,
        warm_start: str | bool = "auto",
        refit_params: dict[str, Any] | None = None,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        pick_budget: str | int | None = None,
        reweight: str | bool = "auto",
        loss_name: str | None = None,
        scale_estimator: Any = None,
    ) -> None:
        self.estimator = estimator
        self.decision_threshold = decision_threshold
        self.target_risk = target_risk
        self.delta = delta
        self.bound = bound
        self.loss = loss
        self.pretrain_size = pretrain_size
        self.initial_estimator = initial_estimator
        self.picks_per_round = picks_per_round
        self.max_rounds = max_rounds
        self.warm_start = warm_start
        self.refit_params = refit_params
        self.shuffle = shuffle
        self.random_state = random_state
        self.verbose = verbose
        self.pick_budget = pick_budget
        self.reweight = reweight
        self.loss_name = loss_name
        self.scale_estimator = scale_estimator

    def predict_interval(self, X: Any) -> tuple[Floats, Floats]:
        """Return a band around the predictions. Needs a built-in loss.

        Parameters
        ----------
        X : array-like
            The rows.

        Returns
        -------
        lower, upper : ndarray
            The truth lies outside, in any output, with probability at most
            ``certificate_.miscoverage_bound``. The ends are included. With
            the plain absolute error, the half-width is
            ``certificate_.region_threshold``. With ``loss="quantile"``, lower can
            exceed upper, and the interval is then empty.
        """
        return self._predictor_for(X).predict_interval(X)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``estimator__C`` reaches the default, or both of a pair."""
        pair = self._task.as_estimator(params.get("estimator", self.estimator))
        nested = [name for name in params if name.startswith("estimator__")]
        if nested and isinstance(pair, QuantilePair):
            pair.set_params(
                **{name.partition("__")[2]: params.pop(name) for name in nested}
            )
            params["estimator"] = pair.lower, pair.upper
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), tags_of(base_of(self))
        tags.target_tags.multi_output = base.target_tags.multi_output
        if base.regressor_tags is not None:
            tags.regressor_tags.poor_score = base.regressor_tags.poor_score
        return tags
