"""Reading a model of several labels, whichever shapes it gives its outputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from p2l_sklearn._engine.ranking import Floats
from p2l_sklearn._models.pipelines import copy_if_pipeline


def predicted_labels(model: Any, X: Any) -> NDArray[Any]:
    """Return ``predict`` as a dense matrix of 0 and 1."""
    found = model.predict(copy_if_pipeline(model, X))
    found = found.toarray() if sparse.issparse(found) else np.asarray(found)
    labels: NDArray[Any] = (found == 1).astype(int)
    return labels


def own_probabilities(model: Any, X: Any) -> Any:
    """Return ``predict_proba`` in the model's own shape.

    Where that is a list, a label that was constant in training has one column. It
    gets both here.
    """
    found = model.predict_proba(copy_if_pipeline(model, X))
    if not isinstance(found, list):
        return np.asarray(found)
    return [
        each
        if each.shape[1] == 2
        else np.eye(2)[np.full(len(each), int(model.classes_[j][0]))]
        for j, each in enumerate(found)
    ]


def by_label_and_value(probabilities: Any) -> Floats:
    """Return the probabilities of 0 and of 1, with shape (rows, labels, 2).

    They come as a list with two columns for each label, as one column for each
    label or, from skorch, with shape (rows, 2, labels).
    """
    if isinstance(probabilities, list):
        return np.stack(probabilities, axis=1, dtype=float)
    found: Floats = np.asarray(probabilities, dtype=float)
    if found.ndim == 3:
        return found.transpose(0, 2, 1)
    return np.stack([1 - found, found], axis=2)
