"""The user's rows, and the training lists that are cut from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.growing import GrowingRows
from p2l_sklearn._data.rows import n_rows, take
from p2l_sklearn._engine.ranking import Floats, Positions


@dataclass(frozen=True)
class TrainingList:
    """A copy of the pretraining rows and the picks: all that a learner is handed.

    It leads back to no other row. Within a fit, each list extends the last one.
    """

    X: Any
    y: NDArray[Any]
    params: dict[str, Any]
    weights: Floats | None = None  # Stand-in weights, which multiply the user's own.

    def __len__(self) -> int:
        return len(self.y)

    def fit(self, model: Any) -> Any:
        """Fit a model on the list, and return it."""
        params = dict(self.params)
        if self.weights is not None:
            own = params.get("sample_weight")
            params["sample_weight"] = self.weights * (
                1 if own is None else np.ravel(own)
            )
        model.fit(self.X, self.y, **params)
        return model


@dataclass(frozen=True)
class Table:
    """The user's rows, untouched."""

    X: Any
    y: NDArray[Any]
    params: dict[str, Any]
    pairwise: bool

    def inputs(self, rows: Positions, trained_on: Positions) -> Any:
        """Return these rows of X as a model fitted on ``trained_on`` takes them."""
        X = take(self.X, rows)
        return X[:, trained_on] if self.pairwise else X

    def training_list(
        self, rows: Positions, kept: GrowingRows | None = None
    ) -> TrainingList:
        """Copy these rows. An array's are copied only if ``kept`` lacks them."""
        if kept is not None and isinstance(self.X, np.ndarray):
            # The first list comes with spare room, which saves copying it whole later.
            new = (
                rows[kept.size :] if kept.size else np.resize(rows, len(rows) * 9 // 8)
            )
            X = kept.extend(take(self.X, new), len(rows))
        else:
            X = self.inputs(rows, trained_on=rows)
        params = {
            name: take(value, rows) if self.is_per_row(name) else value
            for name, value in self.params.items()
        }
        return TrainingList(X, take(self.y, rows), params)

    def is_per_row(self, name: str) -> bool:
        """Tell whether a fit parameter has an entry for each row of X."""
        return n_rows(self.params[name]) == len(self.y) and not is_validation_data(name)


def is_validation_data(name: str) -> bool:
    """Tell whether a fit parameter is about other rows than X's, however many."""
    words = name.rpartition("__")[2].split("_")
    return not {"eval", "val", "valid", "validation"}.isdisjoint(words)
