"""Which columns of X a fitted model takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from p2l_sklearn._data.rows import indexable
from p2l_sklearn._engine.ranking import Positions
from p2l_sklearn._naming import stored


@stored
@dataclass(frozen=True)
class AllColumns:
    """The usual case: X goes to the model as it is."""

    def convert(self, X: Any) -> Any:
        """Return X in a form whose columns :meth:`select` can take."""
        return X

    def select(self, X: Any) -> Any:
        """Return X as the model takes it."""
        return X


@stored
@dataclass(frozen=True)
class KernelColumns(AllColumns):
    """A precomputed kernel has a column for each row of the fit's X.

    The model takes only the columns of the rows that it was trained on.
    """

    trained_on: Positions

    def convert(self, X: Any) -> Any:
        """Return an array or a sparse matrix."""
        return indexable(X) if sparse.issparse(X) else np.asarray(X)

    def select(self, X: Any) -> Any:
        """Return the training rows' columns."""
        return self.convert(X)[:, self.trained_on]
