"""Labelled rows, and what a model says on them. Metrics read nothing else."""

from collections.abc import Callable
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.outputs import read_outputs
from p2l_sklearn._data.rows import chunks, take, where_possible
from p2l_sklearn._engine.ranking import Floats, Mask, Positions
from p2l_sklearn._errors import SetupError
from p2l_sklearn._reports.events import Classes
from p2l_sklearn._scores.base import one_for_each_row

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

    Every array has one entry for each of ``rows``: by default, all rows of X.
    """

    def __init__(
        self, model: Any, X: Any, y: NDArray[Any], rows: Positions | None = None
    ) -> None:
        self.model, self._X, self._all_y = model, X, y
        self.rows = np.arange(len(y)) if rows is None else rows  # In ascending order.
        self.y = y[self.rows]
        self._is_class: dict[Any, Mask] = {}

    def is_class(self, label: Any) -> Mask:
        """Mark the rows whose true class this is."""
        if label not in self._is_class:
            self._is_class[label] = self.y == label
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
        return Answers(*self._by_model(lambda X: np.ravel(self.model.predict(X))))

    @cached_property
    def is_right(self) -> Mask:
        """Where ``predict`` gives the true class."""
        return self.predictions.are(self.y)

    @property
    def fails(self) -> Mask:
        """Where a row fails. With no certificate to say more, it is misclassified."""
        return ~self.is_right

    @property
    def losses(self) -> Floats:
        """Each row's loss, which only a P2L estimator defines."""
        raise ValueError(
            f"{type(self.model).__name__} has no loss: use a P2L estimator."
        )

    @cached_property
    def single_classes(self) -> Answers:
        """The class that ``predict_set`` gives, where it gives just one."""

        def column(X: Any) -> Positions:
            sets = self.model.predict_set(X)
            return np.where(sets.sum(axis=1) == 1, sets.argmax(axis=1), -1)

        columns, is_given = self._by_model(column, np.intp)
        return Answers(self.model.classes_[columns], is_given & (columns >= 0))

    @cached_property
    def probabilities(self) -> Floats:
        """A column for each of the model's classes, with NaN where it raised."""
        return self._by_class(self.model.predict_proba)

    def probability(self, label: Any) -> Floats:
        """Return one class's probability, which is 0 if the model does not know it."""
        return self._column(self.probabilities, label)

    def score(self, label: Any) -> Floats:
        """Return what ranks the rows for a class: its probability, or else its score."""
        if hasattr(self.model, "predict_proba"):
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

        return Answers(*self._by_user(name, labels))

    def values_of(self, name: str, function: Callable[[Any, Any, Any], Any]) -> Floats:
        """Return the user's ``function(estimator, X, y)``, with NaN where it raised."""

        def values(rows: Positions) -> Floats:
            found = function(self.model, take(self._X, rows), self._all_y[rows])
            return one_for_each_row(found, len(rows), name)

        found, is_given = self._by_user(name, values)
        return np.where(is_given, found, np.nan)

    @cached_property
    def _decision_scores(self) -> Floats:
        def scores(X: Any) -> Floats:
            _, _, found = read_outputs(self.model, X, ("decision_function",))
            if found is None:
                raise ValueError("decision_function has no column for each class.")
            return np.column_stack([-found, found]) if found.ndim == 1 else found

        return self._by_class(scores)

    def _column(self, table: Floats, label: Any) -> Floats:
        own = np.flatnonzero(self.model.classes_ == label)
        return table[:, own[0]] if len(own) else np.zeros(len(table))

    def _by_class(self, method: Callable[[Any], Any]) -> Floats:
        found, is_given = self._by_model(method, float)
        table = np.full((len(found), len(self.model.classes_)), np.nan)
        table[is_given] = found.reshape(len(found), -1)[is_given]
        return table

    def _by_model(
        self, method: Callable[[Any], Any], dtype: Any = object
    ) -> tuple[NDArray[Any], Mask]:
        return self._each(lambda rows: method(take(self._X, rows)), dtype)

    def _by_user(
        self, name: str, function: Callable[[Positions], NDArray[Any]]
    ) -> tuple[NDArray[Any], Mask]:
        """Apply the user's code, unless it always raises or looks across its batch."""
        errors: list[Exception] = []
        first = self.rows[:_TRIED_ALONE, None]
        alone = list(where_possible(function, first, lambda _, e: errors.append(e)))
        if errors and not alone:
            errors[0].add_note(f"{name} raised this for each row that it was tried on.")
            raise errors[0]
        found, is_given = self._each(function, float)
        for row, value in alone:
            if not _agree(value, found[np.searchsorted(self.rows, row)]):
                raise ValueError(
                    f"No claim holds: {name} gives row {row[0]} another value alone "
                    "than in a batch. Compute each row's value from that row alone, "
                    "with no statistic of the batch and no random numbers."
                )
        return found, is_given

    def _each(
        self, function: Callable[[Positions], Any], dtype: Any
    ) -> tuple[NDArray[Any], Mask]:
        """Return the values, and where they are given. ``dtype`` serves if none is."""
        batches = list(where_possible(function, chunks(self._X, self.rows)))
        if not batches:
            return np.zeros(len(self.rows), dtype), np.zeros(len(self.rows), dtype=bool)
        is_given = np.zeros(len(self._all_y), dtype=bool)
        is_given[np.concatenate([rows for rows, _ in batches])] = True
        values = np.concatenate([np.asarray(part) for _, part in batches])
        found = np.zeros((len(self.rows), *values.shape[1:]), dtype=values.dtype)
        found[is_given[self.rows]] = values
        return found, is_given[self.rows]


def _agree(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if first.dtype.kind != "f":
        return bool((first == second).all())
    # A single-precision model's last digits depend on its batch.
    return bool(np.allclose(first, second, rtol=1e-3, atol=1e-3, equal_nan=True))
