"""Giving a classifier's outputs a column for each class, those that it never saw too.

A class that occurs only in unpicked certifying rows must not reach the model. It
still has a column in the output, as scikit-learn expects.
"""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._engine.ranking import Positions
from p2l_sklearn._models.outputs import columns_of, is_one_vs_one


def probabilities_by_class(model: Any, X: Any, classes: NDArray[Any]) -> NDArray[Any]:
    """Return ``predict_proba``, with zero for each class that the model never saw."""
    probabilities = np.asarray(model.predict_proba(X))
    known = _known_columns(model, classes)
    if len(known) == 1:  # Some models give two columns for one class.
        probabilities = np.ones((len(probabilities), 1))
    return _widen(probabilities, known, len(classes), fill=0.0)


def scores_by_class(model: Any, X: Any, classes: NDArray[Any]) -> NDArray[Any]:
    """Return ``decision_function``, with the lowest score for each unseen class."""
    scores = np.asarray(model.decision_function(X))
    known, count = _known_columns(model, classes), len(classes)
    if np.array_equal(known, np.arange(count)):
        return scores
    if len(known) == 1:
        scores = np.ones((len(scores), 1))
    if is_one_vs_one(model) and count > 2:
        pairs = -scores[:, None] if scores.ndim == 1 else scores
        return _all_pairs(pairs, known, count)
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    if count == 2:
        return np.diff(_widen(scores, known, count, fill=0.0)).ravel()
    return _widen(scores, known, count, fill=np.finfo(np.float32).min)


def _known_columns(model: Any, classes: NDArray[Any]) -> Positions:
    return columns_of(np.asarray(getattr(model, "classes_", classes)), classes)


def _widen(
    values: NDArray[Any], known: Positions, count: int, fill: Any
) -> NDArray[Any]:
    wide = np.full((len(values), count), fill, dtype=values.dtype)
    wide[:, known] = values
    return wide


def _all_pairs(scores: NDArray[Any], known: Positions, count: int) -> NDArray[Any]:
    """Add the one-against-one scores of unseen classes, which lose to any other."""
    given = dict(zip(combinations(known, 2), scores.T, strict=False))
    return np.column_stack(
        [
            given.get((i, j), np.full(len(scores), 1.0 if i in known else -1.0))
            for i, j in combinations(range(count), 2)
        ]
    )
