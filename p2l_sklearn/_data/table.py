"""The rows of a fit, and the two ways in which a learner may see them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._core.loop import Positions
from p2l_sklearn._data.rows import chunks, n_rows, take


class Block(NamedTuple):
    """Certifying rows to score."""

    positions: Positions
    X: Any


class Source(Protocol):
    """Where a learner gets its rows.

    Training rows and rows to score are kept apart, and are never converted in one
    batch, so that no unpicked row can reach a refit.
    """

    def features(self, rows: Positions, start: int = 0) -> Any:
        """Return X for ``rows[start:]``. Each call's rows extend the last call's."""

    def targets(self, rows: Positions) -> tuple[NDArray[Any], dict[str, Any]]:
        """Return y and the fit parameters for these rows."""

    def blocks(self) -> Iterable[Block]:
        """Return the certifying rows, less those that can't be converted."""


@dataclass(frozen=True)
class Table:
    """The user's rows, untouched, and which of them certify."""

    X: Any
    y: NDArray[Any]
    params: dict[str, Any]
    pairwise: bool
    pretraining: Positions
    certifying: Positions  # In tie order.

    def features(self, rows: Positions, start: int = 0) -> Any:
        """Return X for ``rows[start:]`` of a training list."""
        return self.inputs(rows[start:], trained_on=rows)

    def targets(self, rows: Positions) -> tuple[NDArray[Any], dict[str, Any]]:
        """Cut y and the per-row fit parameters to these rows."""
        return take(self.y, rows), {
            name: take(value, rows) if self._is_per_row(name, value) else value
            for name, value in self.params.items()
        }

    def blocks(self) -> Iterator[Block]:
        """Yield the certifying rows in chunks."""
        for positions in chunks(self.X, np.sort(self.certifying)):
            yield Block(positions, take(self.X, positions))

    def inputs(self, rows: Positions, trained_on: Positions) -> Any:
        """Return these rows of X as a model fitted on ``trained_on`` takes them."""
        X = take(self.X, rows)
        return X[:, trained_on] if self.pairwise else X

    def split(self, pretraining: Positions, certifying: Positions) -> "Table":
        """Return the same rows under another split."""
        return replace(self, pretraining=pretraining, certifying=certifying)

    def _is_per_row(self, name: str, value: Any) -> bool:
        is_validation_data = name.endswith(("X_val", "y_val", "weight_val"))
        return n_rows(value) == len(self.y) and not is_validation_data
