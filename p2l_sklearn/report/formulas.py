"""From a claim's evidence to its figure, before the metric puts it on its own scale.

docs/theory.md has the proofs, under "Mixing classes".
"""

import math
from collections.abc import Callable, Mapping, Sequence

from p2l_sklearn.report.events import Classes
from p2l_sklearn.report.evidence import Evidence


def _upper(evidence: Sequence[Evidence]) -> float:
    return evidence[0].upper


def _threshold(evidence: Sequence[Evidence]) -> float:
    """Return the event's threshold, which is missing where none is certified."""
    return math.inf if evidence[0].value is None else evidence[0].value


def _given_mix(evidence: Sequence[Evidence]) -> float:
    return _mix(evidence, {_classes(item): item.value or 0.0 for item in evidence})


def _worst_mix(evidence: Sequence[Evidence]) -> float:
    """Mix two sets of classes. The figure is monotone in their shares: try the ends."""
    rates = [item for item in evidence if item.role != "share"]
    sides = {_classes(item) for item in rates}

    def at_its_largest(share: Evidence) -> float:
        assert share.key is not None
        largest, grown = share.upper, share.key.about[0]
        shares = {side: largest if side == grown else 1 - largest for side in sides}
        return _mix(rates, shares)

    return max(at_its_largest(item) for item in evidence if item.role == "share")


def _mix(evidence: Sequence[Evidence], shares: Mapping[Classes, float]) -> float:
    """Return the most that bad / (bad + good) can be, at these shares of the classes.

    A part with no evidence is one that the class can't have.
    """
    bad = good = 0.0
    for item in evidence:
        share, upper = shares[_classes(item)], item.upper
        bad += share * upper * (item.role in ("bad", "ratio"))
        good += share * (1 - upper) * (item.role in ("not good", "ratio"))
    # The factor allows for the rounding of these sums.
    return min(1.0, bad / (bad + good) * (1 + 1e-12)) if good > 0 else 1.0


def _classes(item: Evidence) -> Classes:
    assert item.key is not None
    return item.key.classes


FORMULAS: dict[str, Callable[[Sequence[Evidence]], float]] = {
    "upper": _upper,
    "threshold": _threshold,
    "given_mix": _given_mix,
    "worst_mix": _worst_mix,
}
