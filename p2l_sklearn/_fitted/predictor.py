"""The certified predictor: all that a certificate is about."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from p2l_sklearn._data.batches import skip_failing_rows
from p2l_sklearn._data.columns import AllColumns
from p2l_sklearn._data.rows import chunks, take
from p2l_sklearn._engine.ranking import Floats, Mask, Positions, RowLosses
from p2l_sklearn._losses.base import Loss, gather_losses
from p2l_sklearn._losses.rounding import rounding_allowance
from p2l_sklearn._naming import stored
from p2l_sklearn._tasks.base import Task


@stored
@dataclass(frozen=True, eq=False)
class Predictor:
    """Turns the user's X into certified predictions, sets and intervals.

    The trained model alone does not: with ``loss="quantile"`` it predicts two
    columns, and with a precomputed kernel it takes only some columns of X.
    """

    task: Task
    loss: Loss
    model: Any  # The estimator's ``estimator_``.
    columns: AllColumns
    classes: NDArray[Any]  # Of the output columns. Empty for a regressor.
    region_threshold: float | None  # None if no finite one is certified.

    @property
    def chooses_own_columns(self) -> bool:
        """Whether the model may choose columns of X by name, and so checks X itself."""
        return isinstance(self.model, Pipeline) and type(self.columns) is AllColumns

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the certified predictions."""
        return self.loss.predict(self.model, self.columns.select(X))

    def predict_set(self, X: Any) -> Mask:
        """Mark, for each row, the classes that can't be ruled out."""
        X = self.columns.select(X)
        return self.loss.sets(self.model, X, self.classes, self._largest_loss)

    def predict_interval(self, X: Any) -> tuple[Floats, Floats]:
        """Return the lower and upper ends."""
        return self.loss.interval(
            self.model, self.columns.select(X), self._largest_loss
        )

    def predict_proba(self, X: Any) -> Any:
        """Return the model's probabilities, with a column for each class."""
        return self.task.probabilities(self.model, self.columns.select(X), self.classes)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the model's scores, arranged for all the classes."""
        return self.task.scores(self.model, self.columns.select(X), self.classes)

    def score_samples(self, X: Any) -> NDArray[Any]:
        """Return an outlier detector's scores."""
        return np.asarray(self.model.score_samples(self.columns.select(X)))

    def losses(self, X: Any, y: NDArray[Any], rows: Positions) -> RowLosses:
        """Score these rows of X and y. One that raises fails, with an infinite loss."""
        parts = skip_failing_rows(lambda r: self._losses(X, y, r), chunks(X, rows))
        return gather_losses(parts, rows)

    def rounding_allowance(
        self, X: Any, y: NDArray[Any], rows: Positions, loss: float
    ) -> float:
        """Return what another batch could add to a loss near that of these rows."""
        sample = self.columns.select(take(X, rows))
        precision = self.loss.precision(self.model, sample, y[rows])
        return rounding_allowance(
            lambda batch: self._losses(X, y, batch).losses, rows, loss, precision
        )

    @property
    def _largest_loss(self) -> float:
        return np.inf if self.region_threshold is None else self.region_threshold

    def _losses(self, X: Any, y: NDArray[Any], rows: Positions) -> RowLosses:
        inputs = self.columns.select(take(X, rows))
        return self.loss.of_model(self.model, inputs, y[rows])
