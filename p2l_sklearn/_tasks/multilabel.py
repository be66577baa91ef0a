"""Several labels for each row, as a matrix of 0 and 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from p2l_sklearn._losses.base import Loss
from p2l_sklearn._losses.labels import LabelCrossEntropy, LabelMargin, OwnLabelLoss
from p2l_sklearn._models.constant import ConstantLabels
from p2l_sklearn._models.labels import own_probabilities
from p2l_sklearn._models.parts import is_net, parts, tags_of
from p2l_sklearn._models.pipelines import final_estimator
from p2l_sklearn._naming import stored
from p2l_sklearn._tasks.base import Task, complete_array


@stored
@dataclass(frozen=True)
class MultiLabel(Task):
    """y has a column for each label. Its width is all that is read from every row."""

    estimator_type = "classifier"
    losses: ClassVar[Mapping[str, type[Loss]]] = {
        "auto": LabelMargin,
        "margin": LabelMargin,
        "cross_entropy": LabelCrossEntropy,
    }

    def default_estimator(self) -> Any:
        """Return an SVC for each label."""
        return OneVsRestClassifier(SVC())

    def constant_model(self) -> Any:
        """Return a model that predicts each label's commoner value."""
        return ConstantLabels()

    def own_loss(
        self, threshold: float | None, function: Any, name: str | None
    ) -> Loss:
        """Wrap the function, so that a wrong label fails whatever it says."""
        return OwnLabelLoss(threshold, function, name)

    def check_y(self, y: Any, base: Any, n_rows: int) -> NDArray[Any]:
        """Return a dense matrix of integers."""
        values = complete_array(y.toarray() if sparse.issparse(y) else y)
        others = values[(values != 0) & (values != 1)]
        if others.size:
            raise ValueError(
                f"y has shape {values.shape} and holds {others.tolist()[0]!r}, but "
                "several columns must be labels, each 0 or 1. For several outputs with "
                "more classes, fit one P2LClassifier for each column, or join the "
                "columns into one class. For numbers, use P2LRegressor."
            )
        return values.astype(int)

    def check_model(self, name: str, model: Any) -> None:
        """Refuse a model whose tags say that it takes one column alone."""
        last = final_estimator(model)
        if not any(
            _takes_labels(part) for part in parts(last) if hasattr(part, "predict")
        ):
            raise ValueError(
                f"y has several columns, but {name}={type(last).__name__} does not "
                "have scikit-learn's multi_label tag. Undo a one-hot encoding with "
                "argmax. For several labels, wrap it in OneVsRestClassifier, "
                "MultiOutputClassifier or ClassifierChain."
            )

    def gives_probabilities(self, base: Any) -> bool:
        """Tell whether the base has ``predict_proba``."""
        return hasattr(base, "predict_proba")

    def output_classes(self, y: NDArray[Any], model: Any) -> NDArray[Any]:
        """Return 0 and 1 for each label, whichever of them occur."""
        return np.tile([0, 1], (y.shape[1], 1))

    def probabilities(self, model: Any, X: Any, classes: NDArray[Any]) -> Any:
        """Keep the model's own shape."""
        return own_probabilities(model, X)


def _takes_labels(model: Any) -> bool:
    """Tell whether a model may take several labels: its tags say so, or it has none."""
    if is_net(model) or not isinstance(model, BaseEstimator):
        return True
    classes = getattr(model, "classes_", None)
    if isinstance(classes, np.ndarray) and classes.ndim == 2:  # It was fitted on some.
        return True
    tags = tags_of(model)
    is_tagged = tags.classifier_tags is not None and tags.classifier_tags.multi_label
    return bool(is_tagged or tags.target_tags.multi_output)
