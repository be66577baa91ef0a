"""What a fitted model does on its own certifying rows, once those are verified."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from p2l_sklearn._data.batches import map_rows
from p2l_sklearn._data.rows import take
from p2l_sklearn._engine.ranking import Floats, Mask, Positions, round_up
from p2l_sklearn._fitted.state import P2LEstimator, fit_of
from p2l_sklearn._fitted.verify import fitted_rows, verified_losses


class Observed:
    """Each array has an entry for every certifying unit, in the order of ``rows``."""

    def __init__(self, estimator: P2LEstimator, X: Any, y: Any) -> None:
        """Refuse other rows than the fit's, or a model that has changed since."""
        self.fit = fit_of(estimator)
        self.X, self.all_y = fitted_rows(estimator, X, y)
        self.rows: Positions = self.fit.certifying
        self.y = self.all_y[self.rows]
        self.fails, losses = verified_losses(self.fit, self.X, self.all_y)
        self.losses: Floats = round_up(losses)

    def predicted(self, label: Any) -> Mask:
        """Tell where ``predict`` gives this label."""
        is_label: Mask = self._predictions == label
        return is_label

    @cached_property
    def answers(self) -> NDArray[Any]:
        """The one class of each set, or None where it has several or raises."""

        def answer(X: Any) -> NDArray[Any]:
            sets = self.fit.predictor.predict_set(X)
            only: NDArray[Any] = self.fit.predictor.classes.astype(object)[
                sets.argmax(axis=1)
            ]
            only[sets.sum(axis=1) != 1] = None
            return only

        return self._each(answer)

    def rounding_allowance(self, indices: Positions, loss: float) -> float:
        """Return what another batch could add to a loss that these units are near."""
        rows = self.rows[indices]
        return self.fit.predictor.rounding_allowance(self.X, self.all_y, rows, loss)

    @cached_property
    def _predictions(self) -> NDArray[Any]:
        return self._each(self.fit.predictor.predict)

    def _each(self, method: Callable[[Any], Any]) -> NDArray[Any]:
        return map_rows(
            lambda rows: method(take(self.X, rows)), self.X, self.rows, None
        )
