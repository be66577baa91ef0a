"""A fit's certifying rows, under another decision rule than the fit's own.

Such a rule is one more event in the sweep, so the fit's own table does not apply.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from p2l_sklearn._loop.split import Mask, Positions
from p2l_sklearn._rows import chunks
from p2l_sklearn._unwrap import unwrap
from p2l_sklearn.bounds import Floats
from p2l_sklearn.report.digest import digest_of_fit, digest_of_model
from p2l_sklearn.report.evaluation import Answers, Evaluation, Output
from p2l_sklearn.report.names import plain, quoted
from p2l_sklearn.report.observed import Observed

_SMALL_BATCHES = 64
_MOST_DIFFERING = 1e-4  # Rounding, which can depend on the batch, moves fewer rows.


class _OtherRule(Observed):
    """Only the rule's decisions are known. A row fails unless they are right."""

    is_own_rule = False

    @cached_property
    def outputs(self) -> frozenset[Output]:
        """The decisions alone."""
        kind = self.answer_type
        return Output.those(
            FAILURES=True, DECISIONS=kind.has_labels, ONE_CLASS=kind.has_one_class
        )

    @cached_property
    def fails(self) -> Mask:
        """Where the rule's answer is not right."""
        return ~self.is_right

    @property
    def failure(self) -> str:
        """What a failing row does."""
        return self.answer_type.failure if self._target_class is None else "is missed"

    @property
    def cut_off(self) -> tuple[Any, str, float] | None:
        """The fit's own is not known to apply."""
        return None

    @property
    def _own_failure(self) -> None:
        return None


class ObservedFunction(_OtherRule):
    """A function of the user's decides in place of ``predict``."""

    def __init__(
        self, model: Any, X: Any, y: Any, predict: Callable[[Any], Any]
    ) -> None:
        if not callable(predict):
            raise ValueError(
                f"predict is a {type(predict).__name__}, which can't be called. Pass a "
                "function of X, such as a model's predict method."
            )
        super().__init__(model, X, y)
        self._predict, owner = predict, getattr(predict, "__self__", None)
        if isinstance(owner, BaseEstimator) and predict == getattr(
            owner, "predict", None
        ):
            self.rule_digest = digest_of_model(owner)
        if self.were_seen_by(owner) and (
            digest_of_fit(unwrap(owner)) != digest_of_fit(self.found)
        ):
            raise ValueError(
                "No claim holds: predict belongs to another model, which was fitted "
                "with some of the certifying rows. Pass that model itself instead."
            )

    @cached_property
    def predictions(self) -> Answers:
        """The function's answers, once they are seen not to depend on the batch."""
        name, X = "predict", self._X
        first = self.predictions_of(name, self._predict)
        parts = np.array_split(self.rows, min(_SMALL_BATCHES, len(self.rows)))
        batches = (batch for part in parts for batch in chunks(X, part))
        second = self._answers(name, self._predict, X, batches)
        agrees = self.answer_type.are_same(first.values, second.values)
        agrees &= first.is_given == second.is_given
        self._check_same(name, [np.mean(~(agrees | self._excused)) <= _MOST_DIFFERING])
        return first

    @property
    def decision_rule(self) -> str:
        """Name the function."""
        name = getattr(self._predict, "__name__", type(self._predict).__name__)
        rule = f"The claims are about the function {name}, in place of its predict."
        if (width := self.answer_type.half_width) is None:
            return rule
        return f"{rule} Where that gives a point, the interval is ±{width:.4g}."

    @property
    def _excused(self) -> Mask:
        """A threshold is a pick's own loss, so rounding can move that pick over it."""
        return self.influence.influential_picks(Output.FAILURES)

    @property
    def _uses_threshold(self) -> frozenset[Output]:
        """The function may read any threshold that the fit found."""
        has_found = self._fit.predictor.loss.finds_threshold
        has_target = self.certificate.target_risk is not None
        return self.outputs if has_found or has_target else frozenset()


class ObservedCutOff(_OtherRule):
    """A cut-off on the score of one of two classes. Choose one with :meth:`at`."""

    threshold: float

    def __init__(self, model: Any, X: Any, y: Any, scorer: Any, label: Any) -> None:
        """Score the rows with a plain copy of the model, which has no cut-off."""
        super().__init__(model, X, y)
        self._scorer, self._label = scorer, label
        has_probabilities = hasattr(scorer, "predict_proba")
        self.method = "predict_proba" if has_probabilities else "decision_function"
        self._scores = self._scored_on(self.rows).score(label)
        self._sides = np.array(sorted(self.classes, key=lambda c: plain(c) == label))

    def pretraining_scores(self) -> tuple[Floats, Mask]:
        """Return the pretraining rows' scores, and which of them have the label."""
        if not len(self.pretraining_rows):
            return np.zeros(0), np.zeros(0, dtype=bool)
        rows = self._scored_on(np.sort(self.pretraining_rows))
        return rows.score(self._label), rows.is_class(self._label)

    def at(self, threshold: float) -> Self:
        """Return the rows under the rule that predicts the label from this score on."""
        rows, sides = copy(self), (self._scores >= threshold).astype(np.intp)
        rows.predictions = Answers(self._sides[sides], ~np.isnan(self._scores))
        rows.threshold = threshold
        return rows

    @property
    def cut_off(self) -> tuple[Any, str, float]:
        """The label, the score and the threshold."""
        return self._label, self.method, self.threshold

    @property
    def decision_rule(self) -> str:
        """State the cut-off."""
        label, method, threshold = self.cut_off
        return (
            f"Its cut-off was moved after the fit: it predicts {quoted(label)} where "
            f"that class's {method} is at least {threshold:.4g}. The cut-offs that "
            "were tried share δ."
        )

    def _scored_on(self, rows: Positions) -> Evaluation:
        return Evaluation(self._scorer, self._X, self.all_y, self.answer_type, rows)

    @property
    def _uses_threshold(self) -> frozenset[Output]:
        """The scores are from before any threshold that the fit found."""
        return frozenset()
