"""Pick-to-Learn around a classifier."""

import warnings
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from p2l_sklearn._estimators.base import BaseP2L
from p2l_sklearn._estimators.docstrings import with_shared_docs
from p2l_sklearn._fitted.cut_off import CutOff, cut_off_of
from p2l_sklearn._fitted.state import Fit, base_of, fit_of
from p2l_sklearn._models.constant import ConstantClassifier
from p2l_sklearn._models.parts import tags_of
from p2l_sklearn._tasks.classification import Classification

# The fits that have warned of biased probabilities. Predicting changes no estimator.
_WARNED: WeakSet[Fit] = WeakSet()


def _model_has(method: str) -> Callable[[BaseP2L], bool]:
    def check(self: BaseP2L) -> bool:
        model = getattr(self, "estimator_", None)
        is_untrained = model is None or isinstance(model, ConstantClassifier)
        return hasattr(base_of(self) if is_untrained else model, method)

    return check


class NoSetsError(AttributeError, ValueError):
    """Hides ``predict_set``, and is still the ValueError that programs catch."""


def _has_sets(self: BaseP2L) -> bool:
    certificate = getattr(self, "certificate_", None)
    is_asked = self.target_risk is not None and vars(self).get("target_class") is None
    if not (certificate.region == "set" if certificate else is_asked):
        raise NoSetsError(
            "predict_set is certified only with a target for all classes. "
            "Fit with target_risk set, such as target_risk=0.1. Several labels need a "
            "built-in loss too."
        )
    return True


@with_shared_docs
class P2LClassifier(ClassifierMixin, BaseP2L):
    """A classifier that comes with a bound on its error rate, without a test set.

    y holds a class for each row, or is a matrix of 0 and 1 with a column for each
    label, dense or sparse. A row then fails if any label is wrong, its loss is that
    of its worst label, and the default base is ``OneVsRestClassifier(SVC())``.

    Parameters
    ----------
    estimator : classifier, default=None
        The base estimator, ``SVC()`` if None. **Put all preprocessing inside it**,
        as a Pipeline: a step fitted on all rows voids the certificate.
    decision_threshold : float, default=None
        A row also fails if its loss exceeds this. A misclassified row always fails.
        **It is in units of the loss, not a probability, and does not move the
        cut-off of** ``predict``. For that, use ``target_class`` or
        :func:`certified_cut_off`.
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
        The labels, in the order of the output columns. With several labels, a row
        ``[0, 1]`` for each.
    decision_threshold_ : float or None
        The threshold in force. With ``target_class``, the cut-off on its loss.
        It is in units of the loss: see ``cut_off_`` for a score or a probability.
    cut_off_ : CutOff
        Only with ``target_class``: that cut-off in the base's own units.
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

    _task = Classification()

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
        self.estimator = estimator
        self.decision_threshold = decision_threshold
        self.target_risk = target_risk
        self.delta = delta
        self.bound = bound
        self.loss = loss
        self.pretrain_size = pretrain_size
        self.initial_estimator = initial_estimator
        self.picks_per_round = picks_per_round
        self.max_rounds = max_rounds
        self.warm_start = warm_start
        self.refit_params = refit_params
        self.shuffle = shuffle
        self.random_state = random_state
        self.verbose = verbose
        self.pick_budget = pick_budget
        self.reweight = reweight
        self.loss_name = loss_name
        self.target_class = target_class

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Return a probability for each of ``classes_``. These are not certified.

        With several labels they keep the base's own shape, such as a list of arrays.
        """
        probabilities = self._predictor_for(X).predict_proba(X)
        if self._fit.bias_warning and self._fit not in _WARNED:
            _WARNED.add(self._fit)
            warnings.warn(self._fit.bias_warning, stacklevel=2)
        return probabilities

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the base's scores. A class that it never saw gets the lowest."""
        return self._predictor_for(X).decision_function(X)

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
            With several labels, that bounds the chance that any true one is left out.
        """
        return self._predictor_for(X).predict_set(X)

    @property
    def cut_off_(self) -> CutOff:
        """With ``target_class``: the decision rule, in the base's own units."""
        return cut_off_of(fit_of(self))

    def __getattr__(self, name: str) -> Any:
        if name == "predict_set":  # available_if has hidden it. Say why.
            _has_sets(self)
        return super().__getattribute__(name)

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), tags_of(base_of(self)).classifier_tags
        if base is not None:
            tags.classifier_tags.multi_class = base.multi_class
            tags.classifier_tags.multi_label = base.multi_label
            tags.classifier_tags.poor_score = base.poor_score
        return tags
