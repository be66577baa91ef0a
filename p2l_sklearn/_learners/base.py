"""The interface that every way of refitting offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import Any

from p2l_sklearn._core.loop import Positions
from p2l_sklearn._data.converted import apply_to_blocks
from p2l_sklearn._data.losses import Loss
from p2l_sklearn._data.outputs import Outputs, read_outputs
from p2l_sklearn._data.table import Source


class Learner(ABC):
    """Holds one model, from a cold start through the rounds that can continue it.

    A call that raises leaves the model as it was. ``estimator`` is always an
    unfitted template, and ``rows`` the pretraining rows followed by the picks.
    """

    kind = "cold"  # What history_ calls a round that resumed.
    is_set_by_first_list = False  # As a kernel, a scaler or most trees are.
    model: Any

    def __init__(self, source: Source, loss: Loss) -> None:
        self.source = source
        self.loss = loss

    @abstractmethod
    def start(self, estimator: Any, rows: Positions) -> None:
        """Fit afresh."""

    def adopt(self, estimator: Any, initial: Any) -> bool:
        """Start from a model that was fitted elsewhere, if it can be continued."""
        return False

    def resume(self, estimator: Any, rows: Positions) -> bool:
        """Continue on a longer list. Return False if that needs a cold start."""
        return False

    def finish(self) -> Any:
        """Return an ordinary fitted model, which keeps no cache."""
        return self.model

    def guide(self) -> Iterable[tuple[Positions, Outputs]]:
        """Yield fast outputs for the certifying rows. Rows left out fail."""
        read = partial(read_outputs, self.model, methods=self.loss.methods)
        return apply_to_blocks(self.source, read)
