"""Which steps may stand ahead of a P2L estimator in a Pipeline."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import AdditiveChi2Sampler
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    Normalizer,
    PolynomialFeatures,
)

from p2l_sklearn._fit.record import P2LEstimator, base_of
from p2l_sklearn._model.composite import is_passthrough

# A list, because no tag says that a transformer treats each row on its own.
_ROW_WISE = (
    AdditiveChi2Sampler,
    Binarizer,
    FeatureHasher,
    HashingVectorizer,
    Normalizer,
    PolynomialFeatures,
)


def check_steps_ahead(pipeline: Pipeline) -> None:
    """Raise if a step before the last may have learnt from the certifying rows."""
    for index, (name, step) in enumerate(pipeline.steps[:-1]):
        if not is_safe_ahead(step):
            raise ValueError(
                f"No certificate holds: the step {name!r} ({type(step).__name__}) was "
                "fitted on all rows, the certifying ones included, and is not known "
                "to be stateless and row-wise. Move it inside the estimator, and fit "
                f"again:\n\n    {_rewrite(pipeline, index)}\n\n"
                "Wherever it stands, its output for a row must not depend on the rest "
                "of the batch. If it learnt nothing from these rows, you can instead "
                "wrap it in FrozenEstimator."
            )


def check_none_ahead_of_frozen(steps: list[Any]) -> None:
    """Raise if steps change the rows of a model that was fitted without them."""
    for step in steps:
        if not is_passthrough(step):
            raise ValueError(
                f"No certificate holds: {type(step).__name__} changes the rows ahead "
                "of a FrozenEstimator, whose certificate is for the rows as its own "
                "fit saw them. Fit the whole Pipeline with no FrozenEstimator, and "
                "freeze the result."
            )


def is_safe_ahead(step: Any) -> bool:
    """Tell whether a step learns nothing in fit, and treats each row on its own."""
    kind = type(step)
    if is_passthrough(step) or isinstance(step, FrozenEstimator) or kind in _ROW_WISE:
        return True
    if kind is FunctionTransformer:
        # Any other function may look at the other rows, as X - X.mean(0) does.
        function = step.func
        return function is None or (
            isinstance(function, np.ufunc) and function.signature is None
        )
    if kind is ColumnTransformer:
        return is_safe_ahead(step.remainder) and all(
            is_safe_ahead(part)
            and (not callable(columns) or type(columns) is make_column_selector)
            for _, part, columns in step.transformers
        )
    if kind is Pipeline or kind is FeatureUnion:
        named = step.steps if kind is Pipeline else step.transformer_list
        return all(is_safe_ahead(part) for _, part in named)
    return False


def _rewrite(pipeline: Pipeline, first_unsafe: int) -> str:
    """Write the line of code that moves the unsafe steps inside the estimator."""
    steps = [step for _, step in pipeline.steps[:-1]]
    wrapper = pipeline.steps[-1][1]
    while not isinstance(wrapper, P2LEstimator) and hasattr(wrapper, "estimator"):
        wrapper = wrapper.estimator
    name, base = "P2LClassifier", wrapper
    if isinstance(wrapper, P2LEstimator):
        name, base = type(wrapper).__name__, base_of(wrapper)
    inside = [*steps[first_unsafe:], base]
    line = f"{name}(make_pipeline({', '.join(map(_one_line, inside))}))"
    ahead = [_one_line(step) for step in steps[:first_unsafe]]
    return f"make_pipeline({', '.join([*ahead, line])})" if ahead else line


def _one_line(step: Any) -> str:
    return " ".join(repr(step).split())
