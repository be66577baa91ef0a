"""The cut-off of a ``target_class`` fit, in the units of the base's own scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from p2l_sklearn._data.rows import plain_label
from p2l_sklearn._fitted.state import Fit
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._losses.classes import CrossEntropy, Margin
from p2l_sklearn._losses.cut_off import CutOffClassifier
from p2l_sklearn._models.outputs import Outputs
from p2l_sklearn._models.parts import is_net, parts
from p2l_sklearn._record.wording import rounded_up

# The criteria for which skorch's predict_proba gives probabilities, not raw outputs.
_PROBABILISTIC = ("BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "NLLLoss")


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


def cut_off_of(fit: Fit) -> CutOff:
    """Return a fit's cut-off, or raise AttributeError if it has none."""
    if not isinstance(fit.predictor.model, CutOffClassifier):
        raise AttributeError(
            "This model has no cut_off_. It is set by a fit with target_class that "
            "has enough rows of that class to certify its target_risk."
        )
    return describe_cut_off(fit.predictor.model)


def describe_cut_off(model: CutOffClassifier) -> CutOff:
    """Turn a cut-off on the loss into one on a score, where a score decides alone."""
    loss, label = model.loss.inner, plain_label(model.loss.label)
    method = _deciding_method(loss, model.estimator)
    if method is None:
        rule = f"{label!r} where its {loss.name} ≤ {rounded_up(float(model.cut_off))}"
        return CutOff(label, None, None, rule)
    # Beside float32 scores NumPy would round a Python float, but not its own.
    if method == "predict_proba":
        score, threshold = method, _least_probability(loss, model.cut_off)
    else:
        is_first = model.classes_[0] == model.loss.label
        score, threshold = "-" * bool(is_first) + method, np.float64(-model.cut_off)
    shown = 0.0 - float(rounded_up(-float(threshold)))
    return CutOff(label, method, threshold, f"{label!r} where {score} ≥ {shown:g}")


def _deciding_method(loss: Loss, base: Any) -> str | None:
    n_classes = len(getattr(base, "classes_", ()))
    method = next((name for name in loss.methods if hasattr(base, name)), None)
    if type(loss) is CrossEntropy and n_classes > 1:
        return method
    if type(loss) is Margin and n_classes == 2 and not _has_raw_outputs(base):
        return method
    return None


def _has_raw_outputs(base: Any) -> bool:
    return any(
        net.predict_nonlinearity != "auto"
        or type(net.criterion_).__name__ not in _PROBABILISTIC
        for net in filter(is_net, parts(base))
        if net.initialized_
    )


def _least_probability(loss: Loss, cut_off: float) -> np.float64:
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
