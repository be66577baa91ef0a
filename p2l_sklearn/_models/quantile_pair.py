"""Two regressors of one quantile each, as one that predicts both columns."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)

from p2l_sklearn._models.addressing import addressed
from p2l_sklearn._models.parts import tags_of
from p2l_sklearn._models.pipelines import copy_if_pipeline
from p2l_sklearn._naming import stored


@stored
class QuantilePair(RegressorMixin, BaseEstimator):
    """As a Pipeline does with its steps, it fits the two in place."""

    def __init__(self, lower: Any, upper: Any) -> None:
        self.lower = lower
        self.upper = upper

    @property
    def estimators_(self) -> list[Any]:
        """The two, lower first."""
        return [self.lower, self.upper]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Fit both, on the same rows and with the same fit parameters."""
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        for end, model in self.get_params(deep=False).items():
            own = addressed(model, params, groups)
            if own and get_config()["enable_metadata_routing"]:
                own = process_routing(self, "fit", **own)[end]["fit"]
            model.fit(copy_if_pipeline(model, X), y, **own)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the lower and the upper column."""
        ends = [each.predict(copy_if_pipeline(each, X)) for each in self.estimators_]
        return np.column_stack(ends)

    def set_params(self, **params: Any) -> Self:
        """Set a parameter on both, unless it is named as in ``lower__alpha``."""
        for name, value in params.items():
            is_for_one = name.partition("__")[0] in ("lower", "upper")
            names = [name] if is_for_one else [f"lower__{name}", f"upper__{name}"]
            super().set_params(**dict.fromkeys(names, value))
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of ``fit`` to both."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__)
        return router.add(lower=self.lower, upper=self.upper, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags_of(self.lower).input_tags)
        return tags
