"""Labelled rows, and what a model says on them. Metrics read nothing else."""

from collections.abc import Callable
from enum import Enum
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.batches import map_rows, reassemble, skip_failing_rows
from p2l_sklearn._data.rows import chunks, take
from p2l_sklearn._engine.ranking import Floats, Mask, Positions
from p2l_sklearn._errors import SetupError
from p2l_sklearn._losses.base import one_for_each_row
from p2l_sklearn._models.outputs import columns_of, read_outputs
from p2l_sklearn._reports.events import Classes
from p2l_sklearn._reports.names import plain

_TRIED_ALONE = 8


class Output(Enum):
    """What a metric reads from a model. The value says what that needs."""

    FAILURES = "a P2L estimator"
    LOSSES = "a loss"
    DECISIONS = "a classifier"
    SCORES = "a classifier with predict_proba or decision_function"
    PROBABILITIES = "a classifier with predict_proba"
    SETS = "predict_set, and so a target_risk alone"
    ANYTHING = "a model"


class Answers(NamedTuple):
    """A class for each row, except where the model raised or named no single one."""

    labels: NDArray[Any]
    is_given: Mask

    def are(self, labels: Any) -> Mask:
        """Tell where the answer is this class, or each row's own entry of these."""
        is_same: Mask = self.is_given & (self.labels == labels)
        return is_same


class Evaluation:
    """Any model that predicts, on some rows. Each output is computed on first use.

    Every array has one entry for each of ``rows``, which are in ascending order and
    by default all rows of X. Labels are given as a claim keeps them.
    """

    def __init__(
        self, model: Any, X: Any, y: NDArray[Any], rows: Positions | None = None
    ) -> None:
        self.model, self._X, self.all_y = model, X, y  # As the user's code takes them.
        self._predictor = model
        self.rows = np.arange(len(y)) if rows is None else rows
        self.y = y[self.rows]
        self._is_class: dict[Any, Mask] = {}

    @property
    def classes(self) -> NDArray[Any]:
        """The classes of the model's output columns."""
        return np.asarray(getattr(self.model, "classes_", ()))

    def is_class(self, label: Any) -> Mask:
        """Mark the rows whose true class this is."""
        if label not in self._is_class:
            self._is_class[label] = self.y == self._as_in_y.get(label, label)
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
        return self._answers(
            lambda rows: np.ravel(self._predictor.predict(take(self._inputs, rows)))
        )

    def predicts(self, label: Any) -> Mask:
        """Tell where ``predict`` gives this class."""
        return self.predictions.are(self._as_in_y.get(label, label))

    @cached_property
    def is_right(self) -> Mask:
        """Where ``predict`` gives the true class."""
        return self.predictions.are(self.y)

    @cached_property
    def fails(self) -> Mask:
        """Where a row fails. With no certificate to say more, it is misclassified."""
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
        return self._by_class(self._predictor.predict_proba)

    def probability(self, label: Any) -> Floats:
        """Return a class's probability, which is 0 if the model does not know it."""
        return self._column(self.probabilities, label)

    def score(self, label: Any) -> Floats:
        """Return what ranks the rows for a class: its probability, else its score."""
        if self._has("predict_proba"):
            return self.probability(label)
        return self._column(self._decision_scores, label)

    def predictions_of(self, name: str, predict: Callable[[Any], Any]) -> Answers:
        """Return the classes that a function of the user's gives."""

        def labels(rows: Positions) -> NDArray[Any]:
            found = np.asarray(predict(take(self._X, rows)))
            if found.size != len(rows):
                raise SetupError(
                    f"{name} returned shape {found.shape} for {len(rows)} rows. "
                    "It must return one class for each row."
                )
            return found.ravel()

        alone, answers = self._try_alone(name, labels), self._answers(labels)
        _check_same(name, [answers.labels[at] == alone[at] for at in alone])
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
        _check_same(name, [is_close(found[at], alone[at]) for at in alone])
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

    @cached_property
    def _decision_scores(self) -> Floats:
        def scores(X: Any) -> Floats:
            labels, known, found = read_outputs(
                *self._trained(X), ("decision_function",)
            )
            table = np.zeros((len(labels), len(self.classes)))
            if known is not None and found is not None:
                found = np.column_stack([-found, found]) if found.ndim == 1 else found
                table[:, columns_of(known, self.classes)] = found
            return table

        return self._by_class(scores)

    def _column(self, table: Floats, label: Any) -> Floats:
        columns: dict[Any, Floats] = dict(zip(self._as_in_y, table.T, strict=True))
        return columns.get(label, np.zeros(len(table)))

    def _by_class(self, method: Callable[[Any], Any]) -> Floats:
        found = self._each(method, np.nan).reshape(len(self.rows), -1)
        return np.broadcast_to(found, (len(found), len(self.classes)))

    def _each(self, method: Callable[[Any], Any], fill: Any) -> NDArray[Any]:
        X = self._inputs
        return map_rows(lambda rows: method(take(X, rows)), X, self.rows, fill)

    def _answers(self, labels: Callable[[Positions], NDArray[Any]]) -> Answers:
        parts = list(skip_failing_rows(labels, chunks(self._X, self.rows)))
        kind = np.result_type(
            *{found.dtype for _, found in parts} or {np.dtype(object)}
        )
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


def _check_same(name: str, agrees: list[Any]) -> None:
    if not all(agrees):
        raise ValueError(
            f"No claim holds: {name} gives a row another result alone than in a "
            "batch. Compute each row's result from that row alone, with no statistic "
            "of the batch and no random numbers."
        )
