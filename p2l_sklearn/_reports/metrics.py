"""Each metric of a report, as the events that it rests on."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from p2l_sklearn._reports.evidence import Evidence
from p2l_sklearn._reports.observed import Observed
from p2l_sklearn._reports.sweep import Scope, Sweep

_MEAN_STEPS = 40


class Draft(NamedTuple):
    """A claim, less its metric and subgroup."""

    formula: str
    evidence: Sequence[Evidence]
    label: Any = None
    quantile: float | None = None


@dataclass(frozen=True)
class Metrics:
    """A method for each metric, named as it is, which yields its claims in a scope."""

    observed: Observed
    sweep: Sweep
    labels: Sequence[Any]
    prevalence: Mapping[Any, float] | None
    quantiles: Sequence[float]
    max_loss: float | None

    def risk(self, scope: Scope) -> Iterator[Draft]:
        """The certificate's own failure."""
        if self._target is not None:
            yield Draft("upper", [self._misses(scope, self._target)], self._target)
        elif not scope.words:
            yield Draft("upper", [self.sweep.own_failure("fails")])
        else:
            found = self.observed.fit.predictor.loss.finds_threshold
            yield Draft(
                "upper", [self.sweep.event("fails", scope, self.observed.fails, found)]
            )

    def recall(self, scope: Scope) -> Iterator[Draft]:
        """One less the chance of a miss, within each class."""
        for label in self.labels:
            yield Draft("complement", [self._misses(scope, label)], label)

    def balanced_accuracy(self, scope: Scope) -> Iterator[Draft]:
        """The mean of the recalls."""
        yield Draft("complement", [self._misses(scope, label) for label in self.labels])

    def precision(self, scope: Scope) -> Iterator[Draft]:
        """From the recall, the false alarms and the class's share."""
        for label in self.labels:
            misses = self._misses(scope, label)
            if self.prevalence is None:
                yield Draft("precision", [misses, *self._alarms(scope, label)], label)
                continue
            # Class by class: under other shares, the pooled rate would be another.
            alarms = [
                replace(self._predicts(self._class(scope, other), label), value=share)
                for other, share in self.prevalence.items()
                if other != label
            ]
            own = replace(misses, value=self.prevalence[label])
            yield Draft("precision_at_prevalence", [own, *alarms], label)

    def abstention(self, scope: Scope) -> Iterator[Draft]:
        """How often the set is not one class."""
        yield Draft("upper", [self._abstains(scope)])

    def selective_risk(self, scope: Scope) -> Iterator[Draft]:
        """The error where the set is one class. Those rows are not a subgroup."""
        answers = self.observed.answers
        is_wrong = np.not_equal(answers, None) & (answers != self.observed.y)  # type: ignore[call-overload]
        wrong = self.sweep.event("one class, and wrong", scope, is_wrong, True)
        yield Draft("selective_risk", [wrong, self._abstains(scope)])

    def loss_quantile(self, scope: Scope) -> Iterator[Draft]:
        """The lowest loss that can be certified to be exceeded rarely enough."""
        losses = self.observed.losses
        others = np.flatnonzero(scope.members & ~self.sweep.influential_picks())
        others = others[np.argsort(-losses[others], kind="stable")]
        for quantile in self.quantiles:

            def is_too_low(index: int, rest: float = 1 - quantile) -> bool:
                return self._exceeds(scope, losses[index]).upper > rest

            count = bisect_left(others.tolist(), True, key=is_too_low)
            threshold = losses[others[count - 1]] if count else np.inf
            evidence = self._exceeds(scope, threshold)
            value = None
            if threshold < np.inf:
                near = others[count - 1 : count + 2]
                value = float(
                    threshold + self.observed.rounding_allowance(near, threshold)
                )
            yield Draft("threshold", [replace(evidence, value=value)], None, quantile)

    def mean_loss(self, scope: Scope) -> Iterator[Draft]:
        """The mean of the loss cut to [0, max_loss], as the area under its tail."""
        assert self.max_loss is not None
        losses = np.clip([0, *self.observed.losses[scope.members]], 0, self.max_loss)
        shares = np.linspace(0, 1, _MEAN_STEPS)
        steps = [*np.quantile(losses, shares), *(shares * losses.max()), self.max_loss]
        yield Draft("area", [self._exceeds(scope, step) for step in np.unique(steps)])

    @property
    def _target(self) -> Any:
        return getattr(self.observed.fit.predictor.loss, "label", None)

    def _class(self, scope: Scope, label: Any) -> Scope:
        is_ranked = self._target is None or label == self._target
        return scope.within(f"class {label!r}", self.observed.y == label, is_ranked)

    def _misses(self, scope: Scope, label: Any) -> Evidence:
        within, is_cut = self._class(scope, label), self._target is not None
        if is_cut and label == self._target and not scope.words:
            return self.sweep.own_failure(f"missed | {within.words}")
        return self.sweep.event(
            "missed", within, ~self.observed.predicted(label), is_cut
        )

    def _predicts(self, scope: Scope, label: Any) -> Evidence:
        is_label, is_cut = self.observed.predicted(label), self._target is not None
        return self.sweep.event(f"predicted {label!r}", scope, is_label, is_cut)

    def _alarms(self, scope: Scope, label: Any) -> Iterator[Evidence]:
        """Yield the rate of false alarms outside a class, and those rows' share."""
        y, target = self.observed.y, self._target
        words, outside = f"not class {label!r}", y != label
        share = self.sweep.of_labels(words, scope, outside)
        if target is None or label == target:
            yield self._predicts(scope.within(words, outside, target is None), label)
            yield share
            return
        # No event may mix the target class with another, so its alarms stand apart.
        yield self._predicts(self._class(scope, target), label)
        yield share
        words, outside = f"{words} or {target!r}", outside & (y != target)
        yield self._predicts(scope.within(words, outside, False), label)
        yield self.sweep.of_labels(words, scope, outside)

    def _abstains(self, scope: Scope) -> Evidence:
        abstains = np.equal(self.observed.answers, None)  # type: ignore[call-overload]
        return self.sweep.event("not one class", scope, abstains, True)

    def _exceeds(self, scope: Scope, threshold: float) -> Evidence:
        is_above = self.observed.losses > threshold
        evidence = self.sweep.nested("loss above value", scope, is_above)
        return replace(evidence, value=float(threshold))
