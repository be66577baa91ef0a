"""What ``estimator_`` can be besides the base itself, and the cut-off that it applies.

A fit makes these. They are not for direct use.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.metaestimators import available_if

from p2l_sklearn._loop.split import Mask
from p2l_sklearn._model.composite import (
    addressed,
    copy_if_pipeline,
    is_net,
    parts,
    tags_of,
)
from p2l_sklearn._model.outputs import (
    Outputs,
    by_label_and_value,
    columns_of,
    own_probabilities,
    predicted_labels,
)
from p2l_sklearn._rows import indexable, n_rows, plain_label
from p2l_sklearn.bounds import Floats
from p2l_sklearn.certificate import rounded_up

if TYPE_CHECKING:
    from p2l_sklearn._model.losses import OneClass

_CERTAIN = np.finfo(np.float32).max  # As a score. Metrics refuse an infinite one.
# The criteria for which skorch's predict_proba gives probabilities, not raw outputs.
_PROBABILISTIC = ("BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "NLLLoss")


class Adapter(BaseEstimator):
    """A fitted base. Its fitted attributes, such as ``module_``, show through."""

    estimator: Any
    prepare: Callable[[Any], Any] | None = None  # Converts X for the base.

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


class AdaptedLabels(ClassifierMixin, Adapter):
    """A net with one output for each label."""

    def __init__(self, estimator: Any, prepare: Callable[[Any], Any]) -> None:
        self.estimator = estimator
        self.prepare = prepare

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict each label that is more likely than not."""
        labels: NDArray[Any] = by_label_and_value(self.predict_proba(X)).argmax(axis=2)
        return labels

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return the net's probabilities, in its own shape."""
        return self._call("predict_proba", X)


class WithConstantLabels(ClassifierMixin, Adapter):
    """Predicts ``values`` for the labels that were constant in the training list."""

    def __init__(self, estimator: Any, is_constant: Mask, values: NDArray[Any]) -> None:
        self.estimator = estimator
        self.is_constant = is_constant
        self.values = values

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict 0 or 1 for each label."""
        found = predicted_labels(self.estimator, X)
        return np.where(self.is_constant, self.values, found)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Return the base's probabilities in its shape, certain for those labels."""
        found = own_probabilities(self.estimator, X)
        if not isinstance(found, list):
            return np.where(self.is_constant, self.values, found)
        for label in np.flatnonzero(self.is_constant):
            found[label] = np.eye(2)[np.full(len(found[label]), self.values[label])]
        return found

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the base's scores, with the lowest or the highest for those labels."""
        found = self.estimator.decision_function(copy_if_pipeline(self.estimator, X))
        certain = np.where(self.values, _CERTAIN, -_CERTAIN)
        return np.where(self.is_constant, certain, np.asarray(found))


@dataclass(frozen=True, repr=False)
class CutOff:
    """Where a ``target_class`` fit predicts that class. It prints as the rule.

    Use :func:`to_sklearn` to apply it. The margin is the difference of two columns
    of ``predict_proba``, so where their sum is not exactly 1, a row within rounding
    of ``threshold`` can fall on the other side.

    Attributes
    ----------
    label : label
        The target class.
    response_method : {"predict_proba", "decision_function"} or None
        The score that decides. None if no single score does: with the margin among
        several classes, a loss of your own, or a base that gives no such score.
    threshold : float or None
        The least score at which the class is predicted. As in scikit-learn, the
        score is the class's own probability, or ``decision_function``, negated for
        the first of two classes. None if ``response_method`` is.
    rule : str
        The rule in words, with its figure rounded in favour of the class.
    """

    label: Any
    response_method: str | None
    threshold: float | None
    rule: str

    def __repr__(self) -> str:
        return self.rule


class CutOffClassifier(ClassifierMixin, Adapter):
    """Predicts the target class wherever its loss is at most the cut-off."""

    def __init__(self, estimator: Any, loss: "OneClass", cut_off: float) -> None:
        self.estimator = estimator
        self.loss = loss
        self.cut_off = cut_off

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the target class, or else the best of the others."""
        label, outputs = self.loss.label, self.loss.read(self.estimator, X)
        predictions = outputs.predictions.ravel()
        classes = (
            np.unique([*predictions, label])
            if outputs.classes is None
            else outputs.classes
        )
        own = np.flatnonzero(classes == label)[0]
        y = classes[np.full(len(predictions), own)]
        losses = self.loss.of_outputs(outputs, y, self.estimator, X).losses
        others = np.delete(np.arange(len(classes)), own) if len(classes) > 1 else [own]
        best = np.full(len(y), others[0])
        if outputs.scores is not None and outputs.scores.ndim == 2:
            best = np.take(others, outputs.scores[:, others].argmax(axis=1))
        otherwise = np.where(predictions == label, classes[best], predictions)
        return np.where(losses <= self.cut_off, y, otherwise)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return the base's probabilities, which the cut-off does not move."""
        return self._call("predict_proba", X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the base's scores, which the cut-off does not move."""
        return self._call("decision_function", X)

    def describe(self) -> CutOff:
        """Turn the cut-off on the loss into one on a score, where one decides alone."""
        loss, label = self.loss, plain_label(self.loss.label)
        method = _deciding_method(loss, self.estimator)
        if method is None:
            limit = rounded_up(float(self.cut_off))
            return CutOff(
                label, None, None, f"{label!r} where its {loss.name} ≤ {limit}"
            )
        # Beside float32 scores NumPy would round a Python float, but not its own.
        if method == "predict_proba":
            score, threshold = method, _least_probability(loss, self.cut_off)
        else:
            is_first = self.classes_[0] == loss.label
            score, threshold = "-" * bool(is_first) + method, np.float64(-self.cut_off)
        shown = 0.0 - float(rounded_up(-float(threshold)))
        return CutOff(label, method, threshold, f"{label!r} where {score} ≥ {shown:g}")


def _deciding_method(loss: "OneClass", base: Any) -> str | None:
    n_classes = len(getattr(base, "classes_", ()))
    has_raw_outputs = any(
        net.predict_nonlinearity != "auto"
        or type(net.criterion_).__name__ not in _PROBABILISTIC
        for net in filter(is_net, parts(base))
        if net.initialized_
    )
    if n_classes < 2 or (loss.name == "margin" and (n_classes > 2 or has_raw_outputs)):
        return None
    return next((name for name in loss.methods if hasattr(base, name)), None)


def _least_probability(loss: "OneClass", cut_off: float) -> np.float64:
    """Bisect the doubles in [0, 1], which are ordered as their bits are.

    Inverting the loss by algebra would be off by a rounding error.
    """
    own, classes = np.array([1]), np.array([0, 1])
    fails, passes = -1, int(np.float64(1).view(np.int64))
    while passes - fails > 1:
        middle = (fails + passes) // 2
        p = np.int64(middle).view(np.float64)
        outputs = Outputs(own, classes, np.array([[1 - p, p]]))
        if loss.of_outputs(outputs, own).losses[0] <= cut_off:
            passes = middle
        else:
            fails = middle
    return np.int64(passes).view(np.float64)


class CutOffDetector(Adapter):
    """Flags a row unless its score is at least ``offset_``, so one of NaN too."""

    def __init__(self, estimator: Any, cut_off: float) -> None:
        self.estimator = estimator
        self.cut_off = cut_off

    @property
    def offset_(self) -> float:
        """The lowest score that is not flagged."""
        return -self.cut_off

    def score_samples(self, X: Any) -> NDArray[Any]:
        """Return the base's scores."""
        return np.ravel(
            self._call("score_samples", copy_if_pipeline(self.estimator, X))
        )

    def decision_function(self, X: Any) -> Floats:
        """Return the scores less ``offset_``, in the loss's double precision."""
        above: Floats = self.score_samples(X).astype(float) - self.offset_
        return above

    def predict(self, X: Any) -> NDArray[Any]:
        """Return -1 for a row that is flagged, and 1 for the others."""
        return np.where(self.score_samples(X).astype(float) >= self.offset_, 1, -1)


class QuantilePair(RegressorMixin, BaseEstimator):
    """Two regressors of one quantile each. Like a Pipeline, it fits them in place."""

    def __init__(self, lower: Any, upper: Any) -> None:
        self.lower = lower
        self.upper = upper

    @property
    def estimators_(self) -> list[Any]:
        """The two, lower first."""
        return [self.lower, self.upper]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Fit both, on the same rows and with the same fit parameters."""
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        for end, model in self.get_params(deep=False).items():
            own = addressed(model, params, groups)
            if own and get_config()["enable_metadata_routing"]:
                own = process_routing(self, "fit", **own)[end]["fit"]
            model.fit(copy_if_pipeline(model, X), y, **own)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the lower and the upper column."""
        ends = [each.predict(copy_if_pipeline(each, X)) for each in self.estimators_]
        return np.column_stack(ends)

    def __sklearn_is_fitted__(self) -> bool:
        return True  # Each of the two says for itself if it is not.

    def set_params(self, **params: Any) -> Self:
        """Set a parameter on both, unless it is named as in ``lower__alpha``."""
        for name, value in params.items():
            is_for_one = name.partition("__")[0] in ("lower", "upper")
            names = [name] if is_for_one else [f"lower__{name}", f"upper__{name}"]
            super().set_params(**dict.fromkeys(names, value))
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of ``fit`` to both."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__)
        return router.add(lower=self.lower, upper=self.upper, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags_of(self.lower).input_tags)
        return tags


# The models that the loop starts from until the base estimator can be fitted.


class ConstantClassifier(ClassifierMixin, BaseEstimator):
    """Predict the commonest label. Unlike a dummy, it can be fitted on no rows."""

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Count the labels."""
        self.classes_, counts = np.unique(y, return_counts=True)
        self.shares_ = counts / max(1, len(y))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the commonest label. With no labels, raise: every row fails."""
        return np.asarray(self.classes_[_repeat(self.shares_.argmax(), X)])

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return the labels' shares."""
        return _repeat(self.shares_, X)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the labels' shares or, for two labels, their difference."""
        shares = self.shares_
        return _repeat(shares[1] - shares[0] if len(shares) == 2 else shares, X)


class ConstantLabels(ConstantClassifier):
    """Predict each label's commoner value, or none when fitted on no rows."""

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Count each label's rows."""
        self.shares_ = y.sum(axis=0) / max(1, len(y))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the labels that most rows have."""
        return _repeat((self.shares_ > 0.5).astype(int), X)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the share of rows with each label, less the share without."""
        return _repeat(2 * self.shares_ - 1, X)


class ConstantRegressor(RegressorMixin, BaseEstimator):
    """Predict the mean target, or zero when fitted on no rows."""

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Average the targets."""
        self.constant_ = y.sum(axis=0, dtype=float) / max(1, len(y))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the mean target."""
        return _repeat(self.constant_, X)


class ConstantDetector(BaseEstimator):
    """Find every row equally normal."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn nothing."""
        return self

    def score_samples(self, X: Any) -> NDArray[Any]:
        """Return zeros."""
        return _repeat(0.0, X)


def _repeat(value: Any, X: Any) -> NDArray[Any]:
    return np.repeat(np.asarray(value)[None], n_rows(indexable(X)) or 0, axis=0)
