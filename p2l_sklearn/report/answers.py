"""What a prediction is for each task, and when it is right."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from p2l_sklearn._fit.record import Fit
from p2l_sklearn._fit.verify import differ
from p2l_sklearn._isolation import SetupError
from p2l_sklearn._loop.split import Mask
from p2l_sklearn._model.composite import copy_if_pipeline
from p2l_sklearn._model.losses import widened
from p2l_sklearn._model.outputs import (
    add_scores,
    by_label_and_value,
    columns_of,
    own_probabilities,
)
from p2l_sklearn._model.tasks import (
    CLASSIFICATION,
    MULTILABEL,
    OUTLIERS,
    REGRESSION,
    Task,
)
from p2l_sklearn.bounds import Floats
from p2l_sklearn.report.names import a_few, plain


@dataclass(frozen=True)
class AnswerType:
    """How to read a task's predictions. ``name`` says whose they are, for errors."""

    task: ClassVar[Task]
    failure: ClassVar[str]  # Completes "a row ...", where its answer is not right.
    has_labels: ClassVar[bool] = False
    has_one_class: ClassVar[bool] = False

    half_width: float | None = None  # Within which a predicted number is right.

    def read_y(self, y: Any, base: Any, count: int) -> NDArray[Any]:
        """Return the truth for this many new rows, or say what is wrong with it."""
        if y is None or np.isscalar(y):
            raise ValueError(f"y is {y!r}. Pass a true label or target for each row.")
        truths = self.task.check_y(y, base, count)
        if len(truths) != count:
            raise ValueError(
                f"X has {count} rows, and y has {len(truths)}. Pass one for each row."
            )
        return truths

    def read(self, found: Any, y: NDArray[Any], name: str) -> NDArray[Any]:
        """Return the answers for the rows of y, or raise if they have another form."""
        return in_shape_of(y, found, name, "one prediction")

    def are_right(self, answers: NDArray[Any], y: NDArray[Any]) -> Mask:
        """Tell which answers are right."""
        return _in_every_column(answers == y)

    def are_same(self, first: NDArray[Any], second: NDArray[Any]) -> Mask:
        """Tell where two sets of answers agree, but for rounding."""
        return _in_every_column(first == second)

    def check_values(self, answers: NDArray[Any], classes: Any, name: str) -> None:
        """Refuse answers that would all be wrong, only for being written otherwise."""
        found, known = np.ravel(answers[:1000]).tolist(), self._values(classes)
        if found and known and set(found).isdisjoint(known):
            raise ValueError(
                f"{name} gives {a_few(found)}, but the classes are {a_few(known)}. It "
                "must give labels that are written as in y."
            )

    def classes(self, model_classes: Any, y: NDArray[Any]) -> NDArray[Any]:
        """Return what ``labels`` may name."""
        return np.asarray(model_classes)

    def have(self, answers: NDArray[Any], label: Any) -> Mask:
        """Tell which answers, or which rows of y, have this label."""
        is_label: Mask = answers == label
        return is_label

    def probabilities(self, model: Any, X: Any) -> Floats:
        """Return ``predict_proba`` with a column for each label."""
        return np.asarray(model.predict_proba(X))

    def scores(self, model: Any, X: Any, classes: NDArray[Any]) -> Floats:
        """Return ``decision_function`` with a column for each label."""
        return np.asarray(model.decision_function(X), dtype=float)

    def known(self, classes: NDArray[Any], y: NDArray[Any]) -> tuple[Any, ...]:
        """Return the labels that are known from these rows of y alone."""
        return tuple(plain(label) for label in classes if (y == label).any())

    def _values(self, classes: Any) -> list[Any]:
        """List the labels that an answer can hold, if they are known."""
        return []


class ClassAnswers(AnswerType):
    """One class for each row."""

    task = CLASSIFICATION
    failure = "is misclassified"
    has_labels = has_one_class = True

    def scores(self, model: Any, X: Any, classes: NDArray[Any]) -> Floats:
        """Give the first of two classes minus the second's score."""
        labels, known, found = add_scores(
            model.predict(copy_if_pipeline(model, X)), model, X, ("decision_function",)
        )
        table = np.zeros((len(labels), len(classes)))
        if known is not None and found is not None:
            found = np.column_stack([-found, found]) if found.ndim == 1 else found
            table[:, columns_of(known, classes)] = found
        return table

    def _values(self, classes: Any) -> list[Any]:
        return list(classes.tolist())


class LabelAnswers(AnswerType):
    """A 0 or 1 for each label. A label is named by the position of its column."""

    task = MULTILABEL
    failure = "has a wrong label"
    has_labels = True

    def classes(self, model_classes: Any, y: NDArray[Any]) -> NDArray[Any]:
        """Return the positions of the columns."""
        return np.arange(y.shape[1])

    def have(self, answers: NDArray[Any], label: Any) -> Mask:
        """Read the label's column."""
        if label not in range(answers.shape[1]):
            raise ValueError(
                f"y has no label {label!r}. Name each by the position of its column, "
                f"from 0 to {answers.shape[1] - 1}."
            )
        is_set: Mask = answers[:, int(label)] == 1
        return is_set

    def probabilities(self, model: Any, X: Any) -> Floats:
        """Keep each label's probability of a 1."""
        return by_label_and_value(own_probabilities(model, X))[:, :, 1]

    def known(self, classes: NDArray[Any], y: NDArray[Any]) -> tuple[Any, ...]:
        """Return them all, as the shape of y is known in advance."""
        return tuple(classes.tolist())

    def _values(self, classes: Any) -> list[Any]:
        return [0, 1]


class FlagAnswers(AnswerType):
    """-1 for an outlier and 1 for an inlier, which every row is taken to be."""

    task = OUTLIERS
    failure = "is flagged as an outlier"

    def read_y(self, y: Any, base: Any, count: int) -> NDArray[Any]:
        """Ignore y, as the fit does."""
        if y is not None and len(np.unique(y)) > 1:
            warnings.warn(
                "y is ignored, and every row is taken to be normal. Leave known "
                "outliers out, or they count as false alarms.",
                stacklevel=4,
            )
        return self.task.check_y(y, base, count)

    def read(self, found: Any, y: NDArray[Any], name: str) -> NDArray[Any]:
        """Refuse a mask, whose True would be read as an inlier."""
        flags = super().read(found, y, name)
        if flags.dtype == bool or not np.isin(flags, (-1, 1)).all():
            raise SetupError(f"{name} must give -1 for an outlier and 1 for an inlier.")
        return flags


class IntervalAnswers(AnswerType):
    """A lower and an upper end, along the second axis."""

    task = REGRESSION
    failure = "lies outside its interval"

    def read(self, found: Any, y: NDArray[Any], name: str) -> NDArray[Any]:
        """Take a pair of ends, or points to be widened by the half-width."""
        is_pair = isinstance(found, tuple | list) and len(found) == 2
        if is_pair and np.size(found[0]) == y.size:
            ends = tuple(in_shape_of(y, end, name, "each end") for end in found)
        elif self.half_width is None:
            raise SetupError(
                f"{name} must return a pair (lower, upper), as predict_interval does. "
                "This fit has no single half-width to put around a prediction."
            )
        else:
            points = super().read(found, y, name).astype(float)
            ends = widened(points, points, self.half_width)
        return np.stack(ends, axis=1, dtype=float)

    def are_right(self, answers: NDArray[Any], y: NDArray[Any]) -> Mask:
        """Tell where every output lies within its ends."""
        return _in_every_column((answers[:, 0] <= y) & (y <= answers[:, 1]))

    def are_same(self, first: NDArray[Any], second: NDArray[Any]) -> Mask:
        """Compare each end of each output at its own typical size."""
        columns = (ends.reshape(len(ends), -1).T for ends in (first, second))
        same: Mask = ~np.any(list(map(differ, *columns)), axis=0)
        return same


# By the name of their task, which is how a report stores them.
ANSWER_TYPES: dict[str, type[AnswerType]] = {
    kind.task.name: kind
    for kind in (ClassAnswers, LabelAnswers, FlagAnswers, IntervalAnswers)
}


def answer_type_of(fit: Fit) -> AnswerType:
    """Return the type of a fitted model's answers."""
    has_one_width = fit.certificate.region == "interval"
    kind = ANSWER_TYPES[fit.predictor.task.name]
    width = fit.threshold if has_one_width else None
    return kind(float(width) if width is not None and width < np.inf else None)


def in_shape_of(y: NDArray[Any], found: Any, name: str, what: str) -> NDArray[Any]:
    """Return predictions in the shape of y, or raise if they don't fit it."""
    values = np.asarray(found.toarray() if sparse.issparse(found) else found)
    if values.size != y.size or values.shape[:1] not in ((), y.shape[:1]):
        raise SetupError(
            f"{name} returned shape {values.shape} for {len(y)} rows. It must return "
            f"{what} for each row, in the shape {y.shape} of their y."
        )
    return values.reshape(y.shape)


def _in_every_column(marks: Any) -> Mask:
    return np.asarray(np.reshape(marks, (len(marks), -1)).all(axis=1))
