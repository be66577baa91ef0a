"""``to_sklearn``: the whole certified predictor, with none of our types in it."""

from copy import deepcopy
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline

from p2l_sklearn._model.composite import is_net, is_passthrough
from p2l_sklearn._unwrap import Unwrapped, unwrap
from p2l_sklearn.export import blocks
from p2l_sklearn.export.errors import refusal
from p2l_sklearn.export.forms import plain
from p2l_sklearn.export.nets import is_ours, remove_loop_settings


def to_sklearn(model: Any) -> Any:
    """Return an estimator that predicts exactly as the model does, without p2l_sklearn.

    It is made of copies of the base and of any steps ahead, and of scikit-learn's
    own classes. A cut-off becomes a ``FixedThresholdClassifier``. The certificate,
    ``predict_set`` and ``predict_interval`` stay behind.

    Parameters
    ----------
    model : estimator
        Anything that :func:`get_certificate` takes.

    Returns
    -------
    estimator
        Fitted, and independent of ``model``.

    Raises
    ------
    ValueError
        If no certificate holds for the model, or no such estimator would make the
        same decisions, as with a cut-off among several classes.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from p2l_sklearn import P2LClassifier, to_sklearn
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = P2LClassifier(target_class=0, target_risk=0.1, random_state=0).fit(X, y)
    >>> exported = to_sklearn(model)
    >>> type(exported).__name__, bool((exported.predict(X) == model.predict(X)).all())
    ('FixedThresholdClassifier', True)
    """
    return plain_copy(unwrap(model))


def plain_copy(found: Unwrapped, for_scores: bool = False) -> Any:
    """Return an estimator with the model's ``predict``, or else with its scores."""
    (steps, estimator), contents = _copy((found.steps_ahead, found.estimator))
    for net in filter(is_net, contents):
        remove_loop_settings(net)
    last = plain(estimator, for_scores)
    steps = [step for step in steps if not is_passthrough(step)] + _column_steps(found)
    exported = make_pipeline(*steps, last) if steps else last
    for part in filter(is_ours, _copy(exported)[1]):
        raise refusal(
            f"it holds a {type(part).__name__}, which scikit-learn has no form for",
            "Use a base and an initial_estimator with no P2L model inside",
        )
    return exported


def _column_steps(found: Unwrapped) -> list[Any]:
    """Return the step, if any, that does what the estimator does with X's columns."""
    fit, names = found.fit, getattr(found.estimator, "feature_names_in_", None)
    columns, model = fit.predictor.kernel_rows, fit.predictor.model
    if columns is not None:
        select = itemgetter((slice(None), columns.copy()))
        step = blocks.step(select, validate=True, accept_sparse=True)
        return [step.fit(np.zeros((1, fit.n_rows)))]
    while is_ours(model) and hasattr(model, "estimator"):
        model = model.estimator
    if names is not None and is_net(model):  # A net takes any columns in any order.
        step = blocks.step(validate=True)
        step.feature_names_in_, step.n_features_in_ = names.copy(), len(names)
        return [step]
    return []


def _copy(thing: Any) -> tuple[Any, list[Any]]:
    """Return a deep copy, and all objects in it, however deep and however held."""
    copies: dict[int, Any] = {}
    return deepcopy(thing, copies), list(copies.values())
