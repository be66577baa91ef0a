"""Pick-to-Learn around an outlier detector."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin

from p2l_sklearn._estimators.base import BaseP2L
from p2l_sklearn._estimators.docstrings import with_shared_docs
from p2l_sklearn._fitted.state import fit_of
from p2l_sklearn._tasks.outliers import Outliers
from p2l_sklearn._validation.fit_params import FitArguments


@with_shared_docs
class P2LOutlierDetector(OutlierMixin, BaseP2L):
    """An outlier detector that comes with a bound on its rate of false alarms.

    Fit it on normal rows. It finds the threshold at which a new row like them is
    flagged with probability at most ``risk_bound_``. How many outliers it catches is
    not certified.

    Parameters
    ----------
    estimator : estimator with ``score_samples``, default=None
        The base estimator, ``IsolationForest()`` if None. Its own threshold, such as
        ``contamination``, is not used. **Put all preprocessing inside it**, as a
        Pipeline: a step fitted on all rows voids the certificate.
    target_risk : float, default=0.05
        The rate of false alarms to certify, fixed in advance.
    pick_budget : int, "auto" or None, default=0
        The most picks that are refitted on. Picks are the least normal rows, and a
        detector that learns them tends to catch fewer outliers. So the default is
        none, which is a split-conformal threshold. ``"auto"`` and None allow 40%.
    $loop_parameters

    Attributes
    ----------
    offset_ : float
        A row is flagged unless its ``score_samples`` is at least this. It is minus
        infinity if nothing can be certified.
    decision_threshold_ : float
        The threshold on the loss, which is minus ``offset_``.
    $attributes

    Examples
    --------
    >>> import numpy as np
    >>> from p2l_sklearn import P2LOutlierDetector
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> model = P2LOutlierDetector(random_state=0).fit(X)
    >>> model.risk_bound_ <= 0.05
    True
    >>> model.predict([[0, 0], [4, 4]]).tolist()
    [1, -1]
    """

    _task = Outliers()

    def __init__(
        self,
        estimator: Any = None,
        *,
        target_risk: float = 0.05,
        pick_budget: str | int | None = 0,
        delta: float = 0.05,
        pretrain_size: float = 0.5,
        initial_estimator: Any = None,
        picks_per_round: str | int | Callable[[int], int] = "auto",
        max_rounds: int | None = None,
        warm_start: str | bool = "auto",
        refit_params: dict[str, Any] | None = None,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.target_risk = target_risk
        self.pick_budget = pick_budget
        self.delta = delta
        self.pretrain_size = pretrain_size
        self.initial_estimator = initial_estimator
        self.picks_per_round = picks_per_round
        self.max_rounds = max_rounds
        self.warm_start = warm_start
        self.refit_params = refit_params
        self.shuffle = shuffle
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        seen: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the detector on normal rows, and certify its threshold.

        The arguments are those of :meth:`P2LClassifier.fit`, but **y is ignored**:
        leave known outliers out of X.
        """
        return self._fit_and_warn(FitArguments(X, y, groups, seen, fit_params))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return -1 for a row that is flagged as an outlier, and 1 for the others."""
        return super().predict(X)

    def score_samples(self, X: Any) -> NDArray[Any]:
        """Return the base's scores. The lower a score, the less normal the row."""
        return self._predictor_for(X).score_samples(X)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return ``score_samples`` less ``offset_``, which is negative for outliers."""
        return self._predictor_for(X).decision_function(X)

    @property
    def offset_(self) -> float:
        """The lowest score that is not flagged."""
        return float(fit_of(self).predictor.model.offset_)
