"""Labelled rows, and what a model says on them. Metrics read nothing else."""

from collections.abc import Callable, Iterable
from enum import Enum
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._loop.split import Mask, Positions
from p2l_sklearn._model.losses import one_for_each_row
from p2l_sklearn._rows import chunks, map_rows, reassemble, skip_failing_rows, take
from p2l_sklearn.bounds import Floats
from p2l_sklearn.report.answers import AnswerType
from p2l_sklearn.report.events import Classes
from p2l_sklearn.report.names import plain

_TRIED_ALONE = 8


class Output(Enum):
    """What a metric reads from a model. The value says what that needs."""

    FAILURES = "the P2L estimator, whose loss says which rows fail"
    LOSSES = "a P2L estimator's own loss"
    DECISIONS = "a classifier"
    ONE_CLASS = "a classifier with one class for each row"
    SCORES = "a classifier with predict_proba or decision_function"
    PROBABILITIES = "a classifier with predict_proba"
    SETS = "predict_set, and so a target_risk alone, with one class for each row"
    ANYTHING = "the model itself"

    @classmethod
    def those(cls, **are_included: bool) -> frozenset["Output"]:
        """Return the outputs whose names are given as true."""
        return frozenset(cls[name] for name, is_in in are_included.items() if is_in)


class Answers(NamedTuple):
    """An answer for each row, except where the model raised or gave no single one."""

    values: NDArray[Any]
    is_given: Mask


class Evaluation:
    """Any model that predicts, on some rows. Each output is computed on first use.

    Every array has one entry for each of ``rows``, which are in ascending order and
    by default all rows of X. Labels are given as a claim keeps them.
    """

    def __init__(
        self,
        model: Any,
        X: Any,
        y: NDArray[Any],
        answer_type: AnswerType,
        rows: Positions | None = None,
    ) -> None:
        self.model, self._X, self.all_y = model, X, y  # As the user's code takes them.
        self._predictor, self.answer_type = model, answer_type
        self.rows = np.arange(len(y)) if rows is None else rows
        self.y = y[self.rows]
        self._is_class: dict[Any, Mask] = {}

    @cached_property
    def outputs(self) -> frozenset[Output]:
        """What this model can be asked for."""
        has_labels = self.answer_type.has_labels
        has_columns = has_labels and hasattr(self._predictor, "classes_")
        return Output.those(
            FAILURES=True,
            ANYTHING=True,
            DECISIONS=has_labels,
            ONE_CLASS=self.answer_type.has_one_class,
            PROBABILITIES=has_columns and self._has("predict_proba"),
        )

    @property
    def classes(self) -> NDArray[Any]:
        """The labels of the model's output columns."""
        return self.answer_type.classes(getattr(self.model, "classes_", ()), self.y)

    def is_class(self, label: Any) -> Mask:
        """Mark the rows that truly have this label."""
        if label not in self._is_class:
            self._is_class[label] = self._have(self.y, label)
        return self._is_class[label]

    def are_in(self, classes: Classes, places: Positions) -> Mask:
        """Tell which of the rows at these places are of these classes."""
        is_in = np.ones(len(places), dtype=bool)
        if classes.only is not None:
            is_in &= self.is_class(classes.only)[places]
        for label in classes.without:
            is_in &= ~self.is_class(label)[places]
        return is_in

    @cached_property
    def predictions(self) -> Answers:
        """What ``predict`` gives."""
        X = self._inputs
        return self._answers(
            "predict", self._predictor.predict, X, chunks(X, self.rows)
        )

    def predicts(self, label: Any) -> Mask:
        """Tell where ``predict`` gives this label."""
        values, is_given = self.predictions
        return is_given & self._have(values, label)

    @cached_property
    def is_right(self) -> Mask:
        """Where ``predict`` is right."""
        return self.are_right(self.predictions)

    def are_right(self, answers: Answers) -> Mask:
        """Tell where these answers are given, and right."""
        if not answers.is_given.any():
            return answers.is_given
        return answers.is_given & self.answer_type.are_right(answers.values, self.y)

    @cached_property
    def fails(self) -> Mask:
        """Where a row fails. With no fit to say more, its answer is not right."""
        return ~self.is_right

    @cached_property
    def losses(self) -> Floats:
        """Each row's loss, which only a P2L estimator defines."""
        name = type(self.model).__name__
        raise ValueError(f"{name} defines no loss. Pass the P2L estimator.")

    @cached_property
    def single_classes(self) -> Answers:
        """The class that ``predict_set`` gives, where it gives just one."""

        def column(X: Any) -> Positions:
            sets = self._predictor.predict_set(X)
            return np.where(sets.sum(axis=1) == 1, sets.argmax(axis=1), -1)

        columns = self._each(column, -1)
        return Answers(self.classes[columns], columns >= 0)

    @cached_property
    def probabilities(self) -> Floats:
        """A column for each of ``classes``, with NaN where the model raised."""
        return self._by_class(partial(self.answer_type.probabilities, self._predictor))

    def probability(self, label: Any) -> Floats:
        """Return a class's probability, which is 0 if the model does not know it."""
        return self._column(self.probabilities, label)

    def score(self, label: Any) -> Floats:
        """Return what ranks the rows for a class: its probability, else its score."""
        if self._has("predict_proba"):
            return self.probability(label)
        return self._column(self._decision_scores, label)

    def predictions_of(self, name: str, predict: Callable[[Any], Any]) -> Answers:
        """Return the answers that a function of the user's gives."""
        X, kind = self._X, self.answer_type
        alone = self._try_alone(name, partial(self._read, name, predict, X))
        answers = self._answers(name, predict, X, chunks(X, self.rows))
        kind.check_values(answers.values[answers.is_given], self.classes, name)
        lone_values = np.array(list(alone.values()))
        self._check_same(name, kind.are_same(answers.values[list(alone)], lone_values))
        return answers

    def values_of(self, name: str, function: Callable[[Any, Any, Any], Any]) -> Floats:
        """Return the user's ``function(estimator, X, y)``, with NaN where it raised."""

        def values(rows: Positions) -> Floats:
            found = function(self.model, take(self._X, rows), self.all_y[rows])
            return one_for_each_row(found, len(rows), name)

        alone = self._try_alone(name, values)
        found = map_rows(values, self._X, self.rows, np.nan)
        # A single-precision model's last digits depend on its batch.
        noise = 0.01 * np.abs(found[np.isfinite(found)]).sum() / len(found)
        is_close = partial(np.isclose, rtol=0.01, atol=noise, equal_nan=True)
        self._check_same(name, [is_close(found[at], alone[at]) for at in alone])
        return found

    @cached_property
    def _inputs(self) -> Any:
        """X as the predictor takes it."""
        return self._X

    def _has(self, method: str) -> bool:
        return hasattr(self.model, method)

    def _trained(self, X: Any) -> tuple[Any, Any]:
        """Return the model whose own scores rank the rows, and X as it takes it."""
        return self.model, X

    @cached_property
    def _as_in_y(self) -> dict[Any, Any]:
        return {plain(label): label for label in self.classes}

    def _have(self, values: NDArray[Any], label: Any) -> Mask:
        return self.answer_type.have(values, self._as_in_y.get(label, label))

    @cached_property
    def _decision_scores(self) -> Floats:
        read = self.answer_type.scores
        return self._by_class(lambda X: read(*self._trained(X), self.classes))

    def _column(self, table: Floats, label: Any) -> Floats:
        columns: dict[Any, Floats] = dict(zip(self._as_in_y, table.T, strict=True))
        return columns.get(label, np.zeros(len(table)))

    def _by_class(self, method: Callable[[Any], Any]) -> Floats:
        found = self._each(method, np.nan).reshape(len(self.rows), -1)
        return np.broadcast_to(found, (len(found), len(self.classes)))

    def _each(self, method: Callable[[Any], Any], fill: Any) -> NDArray[Any]:
        X = self._inputs
        return map_rows(lambda rows: method(take(X, rows)), X, self.rows, fill)

    def _read(
        self, name: str, predict: Callable[[Any], Any], X: Any, rows: Positions
    ) -> NDArray[Any]:
        return self.answer_type.read(predict(take(X, rows)), self.all_y[rows], name)

    def _answers(
        self,
        name: str,
        predict: Callable[[Any], Any],
        X: Any,
        batches: Iterable[Positions],
    ) -> Answers:
        parts = list(skip_failing_rows(partial(self._read, name, predict, X), batches))
        if not parts:
            return Answers(self.y, np.zeros(len(self.y), dtype=bool))
        kind = np.result_type(*{found.dtype for _, found in parts})
        marks = [(rows, np.ones(len(rows), dtype=bool)) for rows, _ in parts]
        found = reassemble(parts, self.rows, np.zeros((), kind))
        return Answers(found, reassemble(marks, self.rows, False))

    def _try_alone(
        self, name: str, function: Callable[[Positions], NDArray[Any]]
    ) -> dict[int, Any]:
        """Apply the user's code to a few lone rows. Return the results by place."""
        errors: list[Exception] = []
        first = self.rows[:_TRIED_ALONE, None]
        parts = list(skip_failing_rows(function, first, lambda _, e: errors.append(e)))
        if errors and not parts:
            errors[0].add_note(f"{name} raised this for each row that it was tried on.")
            raise errors[0]
        return {int(self.rows.searchsorted(row[0])): found[0] for row, found in parts}

    @staticmethod
    def _check_same(name: str, agrees: Iterable[Any]) -> None:
        if not all(agrees):
            raise ValueError(
                f"No claim holds: {name} gives a row another result in another batch. "
                "Compute each row's result from that row alone, with no random numbers "
                "and no statistic of the batch, such as a range to quantise on."
            )
