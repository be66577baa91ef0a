"""Reading a fitted model's predictions and class scores in one form."""

from copy import deepcopy
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from p2l_sklearn._engine.ranking import Floats, Positions


class Outputs(NamedTuple):
    """A model's outputs on some rows.

    A classifier's ``scores`` have a column for each of its ``classes``, or are one
    signed score for the second of two. They are None if the model gives none.
    """

    predictions: NDArray[Any]
    classes: NDArray[Any] | None = None
    scores: Floats | None = None


def read_outputs(model: Any, X: Any, methods: tuple[str, ...]) -> Outputs:
    """Call ``predict``, then the first of these scoring methods that the model has."""
    predictions = np.asarray(model.predict(protected(model, X)))
    classes = getattr(model, "classes_", None)
    method = next((name for name in methods if hasattr(model, name)), None)
    if classes is None:
        return Outputs(predictions)
    classes = np.asarray(classes)
    if method is None or len(classes) == 1:
        return Outputs(predictions, classes)
    scores = np.asarray(getattr(model, method)(protected(model, X)), dtype=float)
    if scores.ndim == 2 and scores.shape[1] == 1:
        scores = scores[:, 0]
    if method == "decision_function" and scores.ndim == 2 and is_one_vs_one(model):
        scores = closest_contest(scores, len(classes))
    if scores.shape[1:] != (len(classes),) and (scores.ndim, len(classes)) != (1, 2):
        return Outputs(predictions, classes)
    return Outputs(predictions, classes, scores)


def from_scores(scores: Any, classes: NDArray[Any]) -> Outputs:
    """Return the outputs of a classifier that predicts its best score."""
    scores = np.asarray(scores, dtype=float)
    best = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).view(np.int8)
    return Outputs(classes.take(best), classes, scores)


def protected(model: Any, X: Any) -> Any:
    """Copy X for a Pipeline, whose steps may work in place on rows read again later."""
    return deepcopy(X) if isinstance(model, Pipeline) else X


def final_step(estimator: Any) -> Any:
    """Return the last step of a Pipeline, however nested, or the estimator itself."""
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    return estimator


def is_one_vs_one(model: Any) -> bool:
    """Tell whether ``decision_function`` has a column for each pair of classes."""
    model = final_step(getattr(final_step(model), "best_estimator_", model))
    return getattr(model, "decision_function_shape", None) == "ovo"


def columns_of(labels: NDArray[Any], classes: NDArray[Any]) -> Positions:
    """Return each label's position among the classes, or -1."""
    columns = np.full(len(labels), -1, dtype=np.intp)
    for column, label in enumerate(classes):
        columns[labels == label] = column
    return columns


def closest_contest(pairs: Floats, n_classes: int) -> Floats:
    """Score each class by its worst result against another."""
    scores = np.full((len(pairs), n_classes), np.inf)
    for column, (i, j) in zip(pairs.T, combinations(range(n_classes), 2), strict=False):
        scores[:, i] = np.minimum(scores[:, i], column)
        scores[:, j] = np.minimum(scores[:, j], -column)
    return scores
