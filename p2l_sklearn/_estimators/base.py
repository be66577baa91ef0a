"""What the classifier and the regressor share."""

import warnings
from collections.abc import Callable, Mapping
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
from p2l_sklearn._data.rows import indexable, n_rows, plain_label
from p2l_sklearn._errors import CertificateWarning
from p2l_sklearn._estimators.fit_params import addressed, requests_groups
from p2l_sklearn._estimators.fitting import Fit, solve
from p2l_sklearn._estimators.inputs import tags_of
from p2l_sklearn._estimators.problem import (
    CONSTANTS,
    Data,
    Problem,
    make_problem,
    make_request,
)
from p2l_sklearn._estimators.relay import each_warning_once
from p2l_sklearn._estimators.reporting import bias_warning, concerns, progress
from p2l_sklearn._estimators.unusual import check_unusual_values
from p2l_sklearn._estimators.witness import take_witness
from p2l_sklearn._learners.cloning import fresh


def forget_fit(estimator: BaseEstimator) -> None:
    """Drop the last fit, so that an error or an interruption leaves no certificate."""
    for name in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, name)


class BaseP2L(MetaEstimatorMixin, BaseEstimator):
    """Runs Pick-to-Learn around a base estimator."""

    _classifies: ClassVar[bool]
    _default_estimator: ClassVar[Callable[[], Any]]

    # With metadata routing, these two arrive without being asked for.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "seen": True}

    estimator: Any
    initial_estimator: Any
    target_risk: float | None
    delta: float
    random_state: int | np.random.RandomState | None
    verbose: int

    def _set_arguments(self, arguments: Mapping[str, Any]) -> None:
        """Keep a constructor's arguments as they are, given its ``locals()``."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, seen: Any = None, **fit_params: Any
    ) -> Self:
        """Fit the model and certify it.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix, list or dict of arrays
            Independent rows from the distribution that the model will meet, in any
            form that the base estimator takes.
        y : array-like
            The labels or targets.
        groups : array-like, default=None
            Each row's group, such as a patient. **Pass it whenever rows are related.**
            Groups are then split and counted in place of rows, and the certificate
            is about a random row of a new group.
        seen : array-like of bool, default=None
            Marks the rows that were looked at: to explore, to tune, or to fit
            ``initial_estimator``. They pretrain, and ``pretrain_size`` applies to
            the rest. The mask must not depend on what the rows hold.
        **fit_params
            For the base estimator's ``fit``. Those with one entry for each row,
            such as ``sample_weight``, are cut to the rows in use. The certified
            risk stays unweighted.

        Returns
        -------
        self
        """
        for message in self._fit(Data(X, y, groups, seen, fit_params)):
            warnings.warn(message, CertificateWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict with the certified model."""
        X = self._inputs(X)
        return self._score.predict(self.estimator_, X)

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
        try:
            twin: Self = super().__sklearn_clone__()
        except RuntimeError:  # The base is one that only ``fresh`` can clone.
            twin = type(self)(**fresh(self.get_params(deep=False)))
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

    def _settings(self) -> dict[str, Any]:
        """Return the parameters, with any that a subclass's constructor lacks."""
        added = upgrade({}, self._classifies)
        own = {name: getattr(self, name, default) for name, default in added.items()}
        return own | dict(self.get_params(deep=False))

    def _problem(
        self, data: Data, constants: Mapping[str, Any] = CONSTANTS, **changes: Any
    ) -> Problem:
        params = self._settings() | changes
        data = self._routed(data, constants["splits_groups"])
        return make_problem(params, self._base, self._classifies, data, constants)

    def _routed(self, data: Data, splits_groups: bool) -> Data:
        """Return the data with the fit parameters as the base estimator takes them."""
        params, groups = data.params, data.groups
        for name, value in params.items():
            # Groups that are addressed to one step say as much about the rows.
            is_per_row = name.endswith("__groups") and n_rows(value) == n_rows(data.y)
            if groups is None and is_per_row and splits_groups:
                data = data._replace(groups=value)
        if get_config()["enable_metadata_routing"]:
            is_asked = groups is not None and requests_groups(self._base)
            given = params | {"groups": groups} if is_asked else params
            routed = given and process_routing(self, "fit", **given)["estimator"]["fit"]
            return data._replace(params=dict(routed))
        return data._replace(params=addressed(params, groups, self._base))

    def _fit(
        self, data: Data, n_candidates: int = 1, to_beat: float | None = None
    ) -> list[str]:
        """Fit as one of some candidates, giving up once the bound exceeds to_beat.

        Return what to warn of.
        """
        problem, params = self._problem(data), self._settings()
        request = make_request(params, problem, n_candidates)
        facts = {
            "delta": float(self.delta),
            "n_candidates": n_candidates,
            "target_class": plain_label(params.get("target_class")),
        }
        check_unusual_values(problem)
        forget_fit(self)
        with each_warning_once(), progress(self.verbose) as show:
            fit = solve(problem, request, facts, show, to_beat)
            self._keep(fit)
        return concerns(fit)

    def _keep(self, fit: Fit) -> None:
        problem, trainee = fit.problem, fit.trainee
        table, model = problem.table, trainee.model()
        self._witness = take_witness(problem, trainee)
        if len(getattr(table.X, "shape", ())) > 1:
            validate_data(self, table.X, skip_check_array=True)
        self._choices, self._score = fit.choices, problem.score
        self._columns = trainee.trained_on if table.pairwise else None
        self._known_rows = np.concatenate(
            [
                problem.hashes,
                problem.inherited[~np.isin(problem.inherited, problem.hashes)],
            ]
        )
        self._bias_warning = bias_warning(fit)
        self.estimator_ = problem.score.final_model(model, fit.claim.threshold)
        self.pretrain_set_ = problem.split.pretraining.copy()
        self.certifying_set_ = np.sort(problem.certifying)
        self.compression_set_ = fit.outcome.picks
        self.decision_threshold_ = fit.claim.threshold
        self.history_ = fit.outcome.history
        self.n_rounds_ = len(self.history_) - 1
        self._describe_targets(table.y)
        self.risk_bound_ = fit.certificate.risk_bound
        self.certificate_ = fit.certificate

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
