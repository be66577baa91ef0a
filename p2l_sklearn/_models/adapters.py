"""Fitted models that take the user's X and labels, around bases that can't."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from p2l_sklearn._models.outputs import columns_of
from p2l_sklearn._naming import stored


class Adapter(BaseEstimator):
    """A fitted base. Its fitted attributes, such as ``module_``, show through."""

    estimator: Any
    prepare: Callable[[Any], Any] | None

    def fit(self, X: Any, y: Any) -> NoReturn:
        """Refuse: a refit would void the certificate."""
        raise TypeError(
            "This model belongs to a finished Pick-to-Learn fit and can't be fitted "
            "again. Fit the P2L estimator instead."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            return getattr(self.estimator, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def _call(self, method: str, X: Any) -> NDArray[Any]:
        X = self.prepare(X) if self.prepare else X
        return np.asarray(getattr(self.estimator, method)(X))


class WithCutOff(Adapter):
    """A base whose decisions come from a threshold on the loss, which the fit found."""

    prepare = None
    cut_off: float


@stored
class AdaptedClassifier(ClassifierMixin, Adapter):
    """A classifier that was fitted on ``codes[i]`` in place of ``classes[i]``."""

    def __init__(
        self,
        estimator: Any,
        classes: NDArray[Any],
        codes: NDArray[np.intp],
        prepare: Callable[[Any], Any] | None = None,
    ) -> None:
        self.estimator = estimator
        self.classes = classes
        self.codes = codes
        self.prepare = prepare

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels that the base was fitted on, sorted."""
        return self.classes

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict labels."""
        columns = columns_of(self._call("predict", X).ravel(), self.codes)
        if (columns < 0).any():  # A net can prefer an output that has no label yet.
            likeliest = self.predict_proba(X).argmax(axis=1)
            columns = np.where(columns < 0, likeliest, columns)
        return self.classes[columns]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return a probability for each of ``classes_``."""
        return self.labelled(self._call("predict_proba", X))

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the base's scores, whose codes are in the order of ``classes_``."""
        return self._call("decision_function", X)

    def labelled(self, probabilities: NDArray[Any]) -> NDArray[Any]:
        """Keep the columns that have a label, in the order of ``classes_``."""
        kept = probabilities[:, self.codes]
        if kept.shape == probabilities.shape:
            return kept
        kept = kept + np.finfo(kept.dtype).tiny
        shares: NDArray[Any] = kept / kept.sum(axis=1, keepdims=True)
        return shares


@stored
class AdaptedRegressor(RegressorMixin, Adapter):
    """A regressor whose predictions get the shape of one row of y."""

    def __init__(
        self, estimator: Any, row_shape: tuple[int, ...], prepare: Callable[[Any], Any]
    ) -> None:
        self.estimator = estimator
        self.row_shape = row_shape
        self.prepare = prepare

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict targets."""
        predictions = self._call("predict", X)
        return predictions.reshape(len(predictions), *self.row_shape)
