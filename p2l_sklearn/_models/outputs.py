"""Reading a fitted model's predictions and class scores in one form."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._engine.ranking import Floats, Positions
from p2l_sklearn._models.pipelines import copy_if_pipeline, final_estimator


class Outputs(NamedTuple):
    """A model's outputs on some rows.

    A classifier's ``scores`` have a column for each of its ``classes``, or are one
    signed score for the second of two. They are None if the model gives none.
    """

    predictions: NDArray[Any]
    classes: NDArray[Any] | None = None
    scores: Floats | None = None


def read_outputs(model: Any, X: Any, methods: tuple[str, ...]) -> Outputs:
    """Return the model's predictions and scores."""
    predictions = np.asarray(model.predict(copy_if_pipeline(model, X)))
    return add_scores(predictions, model, X, methods)


def add_scores(
    predictions: NDArray[Any], model: Any, X: Any, methods: tuple[str, ...]
) -> Outputs:
    """Add the scores from the first of these methods that the model has."""
    classes = getattr(model, "classes_", None)
    method = next((name for name in methods if hasattr(model, name)), None)
    if classes is None:
        return Outputs(predictions)
    classes = np.asarray(classes)
    if method is None or len(classes) == 1:
        return Outputs(predictions, classes)
    scores = np.asarray(getattr(model, method)(copy_if_pipeline(model, X)), dtype=float)
    if scores.ndim == 2 and scores.shape[1] == 1:
        scores = scores[:, 0]
    if method == "decision_function" and scores.ndim == 2 and is_one_vs_one(model):
        scores = worst_pairwise_scores(scores, len(classes))
    if scores.shape[1:] != (len(classes),) and (scores.ndim, len(classes)) != (1, 2):
        return Outputs(predictions, classes)
    return Outputs(predictions, classes, scores)


def is_one_vs_one(model: Any) -> bool:
    """Tell whether ``decision_function`` has a column for each pair of classes."""
    model = final_estimator(getattr(final_estimator(model), "best_estimator_", model))
    return getattr(model, "decision_function_shape", None) == "ovo"


def columns_of(labels: NDArray[Any], classes: NDArray[Any]) -> Positions:
    """Return each label's position among the classes, or -1."""
    columns = np.full(len(labels), -1, dtype=np.intp)
    for column, label in enumerate(classes):
        columns[labels == label] = column
    return columns


def worst_pairwise_scores(pairs: Floats, n_classes: int) -> Floats:
    """Turn one-against-one scores into each class's worst against any other."""
    scores = np.full((len(pairs), n_classes), np.inf)
    for column, (i, j) in zip(pairs.T, combinations(range(n_classes), 2), strict=False):
        scores[:, i] = np.minimum(scores[:, i], column)
        scores[:, j] = np.minimum(scores[:, j], -column)
    return scores
