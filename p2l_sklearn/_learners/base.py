"""The interface that every way of refitting offers."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from p2l_sklearn._data.outputs import Outputs
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._scores.base import Score


class Learner(ABC):
    """Holds one model, from a cold start through the rounds that can continue it.

    It trains on the lists that it is handed. Other rows come only to be predicted,
    without their labels, and are not kept. A call that raises leaves the model as it
    was. ``estimator`` is always an unfitted template.
    """

    kind = "cold"  # What history_ calls a round that resumed.
    is_set_by_first_list = False  # As a kernel, a scaler or most trees are.
    needs_plain_fit: ClassVar[bool] = False  # No fit parameters, and a built-in loss.
    model: Any

    def __init__(self, score: Score) -> None:
        self.score = score

    @staticmethod
    def suits(estimator: Any) -> bool:
        """Tell whether this way of refitting is known to be right for an estimator."""
        return True

    @abstractmethod
    def start(self, estimator: Any, data: TrainingList) -> None:
        """Fit afresh."""

    def adopt(self, estimator: Any, initial: Any, data: TrainingList) -> bool:
        """Start from a model that was fitted elsewhere, if it can be continued."""
        return False

    def resume(self, estimator: Any, data: TrainingList) -> bool:
        """Continue on a longer list. Return False if that needs a cold start."""
        return False

    def finish(self) -> Any:
        """Return an ordinary fitted model, which keeps no cache."""
        return self.model

    def prepare(self, X: Any, share: float) -> Any:
        """Convert a share of the rows to score, once for all its rounds."""
        return X

    def outputs(self, prepared: Any) -> Outputs:
        """Return the current model's outputs, by the fastest way."""
        return self.score.read(self.model, prepared)
