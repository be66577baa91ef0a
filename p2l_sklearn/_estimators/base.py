"""What the classifier and the regressor share."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from p2l_sklearn._compat import upgrade
from p2l_sklearn._data.rows import indexable
from p2l_sklearn._estimators.fitting import solve
from p2l_sklearn._estimators.inputs import tags_of, weights_to_last_step
from p2l_sklearn._estimators.problem import Problem, make_problem, make_request
from p2l_sklearn._estimators.reporting import each_warning_once, progress, warn_about
from p2l_sklearn._learners.choice import AUTO, Learners


def forget_fit(estimator: BaseEstimator) -> None:
    """Drop the last fit, so that an error or an interruption leaves no certificate."""
    for name in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, name)


class BaseP2L(MetaEstimatorMixin, BaseEstimator):
    """Runs Pick-to-Learn around a base estimator."""

    _classifies: ClassVar[bool]
    _default_estimator: ClassVar[Callable[[], Any]]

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

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Fit the model and certify it.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix, list or dict of arrays
            Independent rows from the distribution that the model will meet, in any
            form that the base estimator takes.
        y : array-like
            The labels or targets.
        **fit_params
            For the base estimator's ``fit``. Those with one entry for each row,
            such as ``sample_weight``, are cut to the rows in use. The certified
            risk stays unweighted.

        Returns
        -------
        self
        """
        return self._fit(X, y, fit_params)

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict with the certified model."""
        X = self._inputs(X)
        return np.asarray(self.estimator_.predict(X))

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``estimator__C`` reaches the default estimator too."""
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = type(self)._default_estimator()
        super().set_params(**params)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of ``fit`` to the base estimator's ``fit``."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self._base, method_mapping=mapping)

    def __sklearn_clone__(self) -> Self:
        twin: Self = super().__sklearn_clone__()
        twin.initial_estimator = deepcopy(self.initial_estimator)  # It stays fitted.
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade(state, self._classifies))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), tags_of(self._base)
        tags.input_tags = replace(base.input_tags)
        tags.non_deterministic = base.non_deterministic
        tags.target_tags.positive_only = base.target_tags.positive_only
        return tags

    @property
    def _base(self) -> Any:
        default = type(self)._default_estimator
        return default() if self.estimator is None else self.estimator

    def _problem(
        self,
        X: Any,
        y: Any,
        fit_params: dict[str, Any],
        learners: Learners = AUTO,
        **changes: Any,
    ) -> Problem:
        if fit_params and get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **fit_params)
            fit_params = dict(routed["estimator"]["fit"])
        else:
            fit_params = weights_to_last_step(fit_params, self._base)
        params = self.get_params(deep=False) | changes
        data = X, y, fit_params
        return make_problem(params, self._base, self._classifies, data, learners)

    def _fit(
        self,
        X: Any,
        y: Any,
        fit_params: dict[str, Any],
        n_candidates: int = 1,
        to_beat: float | None = None,
    ) -> Self:
        """Fit as one of some candidates, giving up once the bound exceeds to_beat."""
        problem = self._problem(X, y, fit_params)
        request = make_request(self.get_params(deep=False), problem.score, n_candidates)
        forget_fit(self)
        facts = {"delta": float(self.delta), "n_candidates": n_candidates}
        with each_warning_once(), progress(self.verbose) as show:
            fit = solve(problem, request, facts, show, to_beat)
        table, history = problem.table, fit.outcome.history
        if len(getattr(table.X, "shape", ())) > 1:
            validate_data(self, table.X, skip_check_array=True)
        self._choices, self._score = fit.choices, problem.score
        self._columns = fit.trainee.trained_on if table.pairwise else None
        self.estimator_ = fit.trainee.model()
        self.pretrain_set_ = problem.split.pretraining.copy()
        self.compression_set_ = fit.outcome.picks
        self.decision_threshold_ = fit.claim.threshold
        self.history_ = history
        self.n_rounds_ = len(history) - 1
        self._describe_targets(table.y)
        self.risk_bound_ = fit.certificate.risk_bound
        self.certificate_ = fit.certificate
        warn_about(problem, fit)
        return self

    def _describe_targets(self, y: NDArray[Any]) -> None:
        """Set the attributes that only arrange the output."""

    def _inputs(self, X: Any) -> Any:
        """Return X as ``estimator_`` takes it."""
        check_is_fitted(self)
        if self._columns is not None:
            X = indexable(X) if sparse.issparse(X) else np.asarray(X)
        # A Pipeline may choose its columns by name, so it checks them itself.
        is_strict = self._columns is not None or not isinstance(
            self.estimator_, Pipeline
        )
        if is_strict and len(getattr(X, "shape", ())) > 1:
            validate_data(self, X, reset=False, skip_check_array=True)
        return X if self._columns is None else X[:, self._columns]
