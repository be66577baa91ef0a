"""Pick-to-Learn around a classifier."""

import warnings
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.svm import SVC
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from p2l_sklearn._data.constant import ConstantClassifier
from p2l_sklearn._data.outputs import columns_of, is_one_vs_one
from p2l_sklearn._estimators.base import BaseP2L
from p2l_sklearn._estimators.docstrings import with_shared_docs
from p2l_sklearn._estimators.inputs import tags_of
from p2l_sklearn._scores.classes import ClassScore


def _model_has(method: str) -> Callable[[BaseP2L], bool]:
    def check(self: BaseP2L) -> bool:
        model = getattr(self, "estimator_", None)
        is_stand_in = model is None or isinstance(model, ConstantClassifier)
        return hasattr(self._base if is_stand_in else model, method)

    return check


class NoSetsError(AttributeError, ValueError):
    """Hides ``predict_set``, and is still the ValueError that programs catch."""


def _has_sets(self: BaseP2L) -> bool:
    certificate = getattr(self, "certificate_", None)
    is_asked = self.target_risk is not None and vars(self).get("target_class") is None
    if not (certificate.region == "set" if certificate else is_asked):
        raise NoSetsError(
            "predict_set is certified only with a target for all classes. "
            "Fit with target_risk set, such as target_risk=0.1."
        )
    return True


@with_shared_docs
class P2LClassifier(ClassifierMixin, BaseP2L):
    """A classifier that comes with a bound on its error rate, without a test set.

    Parameters
    ----------
    estimator : classifier, default=None
        The base estimator, ``SVC()`` if None. **Put all preprocessing inside it**,
        as a Pipeline: a step fitted on all rows voids the certificate.
    decision_threshold : float, default=None
        A row also fails if its loss exceeds this. A misclassified row always
        fails, and the cut-off of ``predict`` does not move.
    target_risk : float, default=None
        Certify this risk, fixed in advance, at the exact binomial level. A miss
        warns and sets ``risk_bound_`` to 1.0. ``predict_set`` is certified
        either way.
    loss : {"auto", "margin", "cross_entropy"} or callable, default="auto"
        Ranks the rows. ``"auto"`` is the margin: the best other score minus the
        row's own, from ``decision_function`` or else ``predict_proba``. A callable
        ``(estimator, X, y)`` returns a loss for each row, **from that row alone**.
    $parameters
    target_class : label, default=None
        With ``target_risk``: move the cut-off of ``predict`` so that at most that
        share of this class is missed. ``risk_bound_`` is then about this class alone.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the output columns.
    decision_threshold_ : float or None
        The threshold in force. With ``target_class``, the cut-off on its loss.
    $attributes

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn.svm import SVC
    >>> from p2l_sklearn import P2LClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> base = make_pipeline(StandardScaler(), SVC(C=10))
    >>> model = P2LClassifier(base, random_state=0).fit(X, y)
    >>> model.risk_bound_ < 0.1
    True
    """

    _classifies = True
    _default_estimator = SVC

    def __init__(
        self,
        estimator: Any = None,
        *,
        decision_threshold: float | None = None,
        target_risk: float | None = None,
        delta: float = 0.05,
        bound: str = "two-sided",
        loss: str | Callable[[Any, Any, Any], Any] = "auto",
        pretrain_size: float = 0.5,
        initial_estimator: Any = None,
        picks_per_round: str | int | Callable[[int], int] = "auto",
        max_rounds: int | None = None,
        warm_start: str | bool = "auto",
        refit_params: dict[str, Any] | None = None,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        pick_budget: str | int | None = None,
        reweight: str | bool = "auto",
        loss_name: str | None = None,
        target_class: Any = None,
    ) -> None:
        self._set_arguments(locals())

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return a probability for each of ``classes_``. These are not certified."""
        X = self._inputs(X)
        probabilities = np.asarray(self.estimator_.predict_proba(X))
        for message in self._bias_warning[:]:
            self._bias_warning.clear()
            warnings.warn(message, stacklevel=2)
        known = self._known_columns()
        if len(known) == 1:  # Some models give two columns for one class.
            probabilities = np.ones((len(probabilities), 1))
        return self._spread(probabilities, known, 0.0)

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the base's scores. A class that it never saw gets the lowest."""
        X = self._inputs(X)
        scores = np.asarray(self.estimator_.decision_function(X))
        known, count = self._known_columns(), len(self.classes_)
        if np.array_equal(known, np.arange(count)):
            return scores
        if len(known) == 1:
            scores = np.ones((len(scores), 1))
        if is_one_vs_one(self.estimator_) and count > 2:
            return _all_pairs(
                -scores[:, None] if scores.ndim == 1 else scores, known, count
            )
        if scores.ndim == 1:
            scores = np.column_stack([-scores, scores])
        if count == 2:
            return np.diff(self._spread(scores, known, 0.0)).ravel()
        return self._spread(scores, known, np.finfo(np.float32).min)

    @available_if(_has_sets)
    def predict_set(self, X: Any) -> NDArray[np.bool_]:
        """Return the classes that can't be ruled out. Needs ``target_risk``.

        Parameters
        ----------
        X : array-like
            The rows.

        Returns
        -------
        ndarray of bool, rows by ``classes_``
            The true class is left out with probability at most
            ``certificate_.miscoverage_bound``, whether or not the target was met.
        """
        X = self._inputs(X)
        assert isinstance(self._score, ClassScore)
        reach = self.certificate_.region_threshold
        return self._score.sets(self.estimator_, X, self.classes_, reach)

    def __getattr__(self, name: str) -> Any:
        if name == "predict_set":  # available_if has hidden it. Say why.
            _has_sets(self)
        return super().__getattribute__(name)

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), tags_of(self._base).classifier_tags
        if base is not None:
            tags.classifier_tags.multi_class = base.multi_class
            tags.classifier_tags.poor_score = base.poor_score
        return tags

    def _describe_targets(self, y: NDArray[Any]) -> None:
        self.classes_ = np.unique(y)
        known = np.asarray(getattr(self.estimator_, "classes_", self.classes_))
        if not len(known):
            # With no training rows every row failed and nothing is certified, so
            # the model may take a label from y.
            self.estimator_.fit(None, self.classes_[:1])
        elif (columns_of(known, self.classes_) < 0).any():  # From initial_estimator.
            self.classes_ = np.union1d(self.classes_, known)

    def _known_columns(self) -> NDArray[np.intp]:
        known = getattr(self.estimator_, "classes_", self.classes_)
        return columns_of(np.asarray(known), self.classes_)

    def _spread(
        self, values: NDArray[Any], known: NDArray[np.intp], fill: Any
    ) -> NDArray[Any]:
        spread = np.full((len(values), len(self.classes_)), fill, dtype=values.dtype)
        spread[:, known] = values
        return spread


def _all_pairs(
    scores: NDArray[Any], known: NDArray[np.intp], count: int
) -> NDArray[Any]:
    """Add the one-against-one contests of unseen classes, which lose them."""
    contests = dict(zip(combinations(known, 2), scores.T, strict=False))
    return np.column_stack(
        [
            contests.get((i, j), np.full(len(scores), 1.0 if i in known else -1.0))
            for i, j in combinations(range(count), 2)
        ]
    )
