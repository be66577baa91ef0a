"""The user's rows, and the training lists that are cut from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._data.columns import AllColumns, KernelColumns
from p2l_sklearn._data.copies import copy_fit_param
from p2l_sklearn._data.rows import n_rows, take
from p2l_sklearn._engine.ranking import Floats, Positions


@dataclass(frozen=True)
class TrainingList:
    """A copy of the pretraining rows and the picks: all that a learner is handed.

    It refers to no other row. Within a fit, each list extends the last one.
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
    pairwise: bool  # Whether X is a precomputed kernel.

    def columns_for(self, trained_on: Positions) -> AllColumns:
        """Return the columns that a model fitted on these rows takes."""
        return KernelColumns(trained_on) if self.pairwise else AllColumns()

    def training_list(self, rows: Positions) -> TrainingList:
        """Copy these rows, and the fit parameters."""
        X = self.columns_for(rows).select(take(self.X, rows))
        params = {
            name: take(value, rows)
            if self.is_per_row(name)
            else copy_fit_param(name, value)
            for name, value in self.params.items()
        }
        return TrainingList(X, take(self.y, rows), params)

    def is_per_row(self, name: str) -> bool:
        """Tell whether a fit parameter has an entry for each row of X."""
        is_other = is_validation_data(name) or name.endswith("_init")  # As coef_init.
        return n_rows(self.params[name]) == len(self.y) and not is_other


def is_validation_data(name: str) -> bool:
    """Tell whether a fit parameter is about other rows than X's, however many."""
    words = name.rpartition("__")[2].split("_")
    return not {"eval", "val", "valid", "validation"}.isdisjoint(words)
