"""What all P2L estimators share."""

import warnings
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import validate_data

from p2l_sklearn._compat import upgrade
from p2l_sklearn._data.rows import has_columns
from p2l_sklearn._errors import CertificateWarning
from p2l_sklearn._fitted.predictor import Predictor
from p2l_sklearn._fitted.state import P2LEstimator, base_of, fit_of
from p2l_sklearn._models.cloning import clone_any
from p2l_sklearn._models.parts import tags_of
from p2l_sklearn._training.fitting import fit_estimator
from p2l_sklearn._validation.fit_params import FitArguments


class BaseP2L(P2LEstimator):
    """Runs Pick-to-Learn around a base estimator. A subclass names its ``_task``."""

    # With metadata routing, these two arrive without being asked for.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "seen": True}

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
            The labels or targets, in one column or several.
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
        return self._fit_and_warn(FitArguments(X, y, groups, seen, fit_params))

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict with the certified model."""
        return self._predictor_for(X).predict(X)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``estimator__C`` reaches the default estimator too."""
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = self._task.default_estimator()
        super().set_params(**params)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of ``fit`` to the base estimator's ``fit``."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=base_of(self), method_mapping=mapping)

    def __sklearn_clone__(self) -> Self:
        try:
            twin: Self = super().__sklearn_clone__()
        except RuntimeError:  # The base is one that only clone_any can clone.
            twin = type(self)(**clone_any(self.get_params(deep=False)))
        twin.initial_estimator = deepcopy(self.initial_estimator)  # It stays fitted.
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade(state, self._task))

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), tags_of(base_of(self))
        tags.input_tags = replace(base.input_tags)
        tags.non_deterministic = base.non_deterministic
        tags.target_tags.positive_only = base.target_tags.positive_only
        return tags

    def _fit_and_warn(self, arguments: FitArguments) -> Self:
        for message in fit_estimator(self, arguments):
            warnings.warn(message, CertificateWarning, stacklevel=3)
        return self

    def _predictor_for(self, X: Any) -> Predictor:
        """Return the certified predictor, once X is seen to have the fit's columns."""
        predictor = fit_of(self).predictor
        X = predictor.columns.convert(X)
        if has_columns(X) and not predictor.chooses_own_columns:
            validate_data(self, X, reset=False, skip_check_array=True)
        return predictor
