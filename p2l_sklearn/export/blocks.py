"""scikit-learn's own classes, set up to do what our wrappers do around a base.

Each takes a fitted model and freezes it, so the calls to ``fit`` here learn nothing.
"""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

MARGIN_STEPS = ["probabilities", "margin"]


def with_labels(model: Any, classes: NDArray[Any], voting: str) -> VotingClassifier:
    """Turn the codes 0, 1, ... into labels, by a vote with one voter.

    A hard vote follows the model's ``predict``. A soft one takes the likeliest
    class, and passes on ``predict_proba``.
    """
    vote = VotingClassifier([("base", FrozenEstimator(model))], voting=voting)
    return vote.fit(_no_rows(classes), classes).set_output(transform="default")


def with_margin(model: Any) -> Pipeline:
    """Give a two-class model the ``decision_function`` p₁ - p₀, in double precision.

    The two columns need not sum to 1, so no threshold on one of them decides as
    their difference does. With this loss, ``predict_proba`` is (1 ± margin) / 2,
    which gives the probabilities back.
    """
    margin = SGDClassifier(loss="modified_huber")
    margin.classes_, margin.n_features_in_ = np.array(model.classes_), 2
    margin.coef_, margin.intercept_ = np.array([[-1.0, 1.0]]), np.zeros(1)
    steps = with_labels(model, margin.classes_, "soft"), margin
    return Pipeline(list(zip(MARGIN_STEPS, steps, strict=True)))


def with_threshold(
    model: Any, label: Any, response_method: str, threshold: float
) -> FixedThresholdClassifier:
    """Predict the label where its score, in double precision, reaches the threshold."""
    rule = FixedThresholdClassifier(
        FrozenEstimator(model),
        threshold=np.float64(threshold),
        pos_label=label,
        response_method=response_method,
    ).fit(_no_rows(model.classes_), model.classes_)
    rule.threshold = in_double_precision(threshold)
    return rule


def with_offset(detector: Any, offset: float) -> Pipeline:
    """Predict 1 where ``score_samples`` reaches the offset, and -1 elsewhere."""
    rule = SGDClassifier()
    rule.classes_, rule.n_features_in_ = np.array([-1, 1]), 1
    # It asks for more than zero, and a score on the offset itself must pass.
    rule.coef_, rule.intercept_ = np.ones((1, 1)), -np.nextafter([offset], -np.inf)
    return make_pipeline(
        step(detector.score_samples),
        step(methodcaller("reshape", -1, 1)),
        step(methodcaller("astype", "float64")),
        step(np.nan_to_num, kw_args={"nan": np.finfo(float).min}),
        rule,
    )


def in_double_precision(number: float) -> Any:
    """Return a number that NumPy won't round to the precision of float32 scores."""
    rounds_scalars = np.lib.NumpyVersion(np.__version__) < "2.0.0"
    return np.array([number]) if rounds_scalars else np.float64(number)


def midpoint(lower: Any, upper: Any) -> VotingRegressor:
    """Average two regressors. The weights make it do so in double precision."""
    vote = VotingRegressor([("lower", lower), ("upper", upper)], weights=[1.0, 1.0])
    vote.estimators_ = [lower, upper]
    return vote


def with_output(model: Any, change: Callable[[Any], Any]) -> TransformedTargetRegressor:
    """Apply a function to a regressor's predictions."""
    after = step(inverse_func=change, check_inverse=False)
    regressor = TransformedTargetRegressor(
        FrozenEstimator(model), transformer=after, check_inverse=False
    )
    return regressor.fit(np.zeros((1, 1)), np.zeros((1, 2)))


def step(func: Any = None, **params: Any) -> FunctionTransformer:
    """Return a function as a step whose output no global setting changes."""
    return FunctionTransformer(func, **params).set_output(transform="default")


def _no_rows(y: Any) -> NDArray[Any]:
    return np.zeros((len(y), 1))
