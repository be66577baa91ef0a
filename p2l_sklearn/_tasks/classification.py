"""One class for each row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.svm import SVC
from sklearn.utils import column_or_1d

from p2l_sklearn._losses.base import Loss
from p2l_sklearn._losses.classes import CrossEntropy, Margin, OwnClassLoss
from p2l_sklearn._models.class_columns import probabilities_by_class, scores_by_class
from p2l_sklearn._models.constant import ConstantClassifier
from p2l_sklearn._models.outputs import columns_of
from p2l_sklearn._naming import stored
from p2l_sklearn._tasks.base import Task, complete_array
from p2l_sklearn._tasks.multilabel import MultiLabel


@stored
@dataclass(frozen=True)
class Classification(Task):
    """y holds a label for each row."""

    estimator_type = "classifier"
    takes_target_class = True
    losses: ClassVar[Mapping[str, type[Loss]]] = {
        "auto": Margin,
        "margin": Margin,
        "cross_entropy": CrossEntropy,
    }

    def for_y(self, y: Any) -> Task:
        """Take a matrix of several columns as several labels."""
        shape = y.shape if sparse.issparse(y) else np.asarray(y).shape
        return MultiLabel() if len(shape) == 2 and shape[1] > 1 else self

    def default_estimator(self) -> Any:
        """Return an SVC."""
        return SVC()

    def constant_model(self) -> Any:
        """Return a model that predicts the commonest label."""
        return ConstantClassifier()

    def own_loss(
        self, threshold: float | None, function: Any, name: str | None
    ) -> Loss:
        """Wrap the function, so that a misclassified row fails whatever it says."""
        return OwnClassLoss(threshold, function, name)

    def check_y(self, y: Any, base: Any, n_rows: int) -> NDArray[Any]:
        """Return a 1-D array of labels."""
        values = complete_array(y)
        if values.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"y has shape {values.shape}. Pass a 1d array of classes, or a matrix "
                "of 0 and 1 with a column for each label."
            )
        labels: NDArray[Any] = column_or_1d(values, warn=True)
        if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
            raise ValueError(
                "Unknown label type: y is continuous, but a classifier needs classes. "
                "Use P2LRegressor."
            )
        if labels.dtype == object and len({isinstance(v, str) for v in labels}) > 1:
            raise ValueError(
                "y mixes strings with other labels. Convert it to one type."
            )
        return labels

    def gives_probabilities(self, base: Any) -> bool:
        """Tell whether the base has ``predict_proba``."""
        return hasattr(base, "predict_proba")

    def classes(self, y: NDArray[Any]) -> NDArray[Any]:
        """Return the distinct labels."""
        return np.unique(y)

    def classes_of(self, model: Any) -> NDArray[Any]:
        """Return the model's ``classes_``, if it has any."""
        return np.asarray(getattr(model, "classes_", []))

    def strata(self, y: NDArray[Any]) -> NDArray[Any]:
        """Compare rows within their class."""
        return y

    def usable_model(self, model: Any, y: NDArray[Any]) -> Any:
        """Give a label of y to a constant that was fitted on no rows.

        Every row failed under it and nothing is certified, so it may look at y.
        """
        if len(getattr(model, "classes_", y)):
            return model
        return self.constant_model().fit(None, self.classes(y)[:1])

    def output_classes(self, y: NDArray[Any], model: Any) -> NDArray[Any]:
        """Return the labels of y, and any others that an initial model knows."""
        classes = self.classes(y)
        known = np.asarray(getattr(model, "classes_", classes))
        if (columns_of(known, classes) < 0).any():
            return np.union1d(classes, known)
        return classes

    def probabilities(self, model: Any, X: Any, classes: NDArray[Any]) -> Any:
        """Give a class that the model never saw a probability of zero."""
        return probabilities_by_class(model, X, classes)

    def scores(self, model: Any, X: Any, classes: NDArray[Any]) -> NDArray[Any]:
        """Give a class that the model never saw the lowest score."""
        return scores_by_class(model, X, classes)
