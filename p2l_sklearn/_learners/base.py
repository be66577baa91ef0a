"""The interface that every way of refitting offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._models.outputs import Outputs
from p2l_sklearn._tasks.base import Task


class Learner(ABC):
    """Holds one model, from a cold start (a fit from scratch) through later rounds.

    It trains on the lists that it is handed. Other rows come only to be predicted,
    without their labels, and are not kept. A call that raises leaves the model as it
    was. ``estimator`` is always an unfitted template.
    """

    kind = "cold"  # A label only: what history_ calls a round that resumed.
    can_resume: ClassVar[bool] = False
    is_slow: ClassVar[bool] = True  # Whether a refit costs much of a whole fit.
    gains_from_budget: ClassVar[bool] = True  # If not, pick_budget="auto" is 0.
    resumes_from_weights: ClassVar[bool] = False  # What warm_start=True asks for.
    needs_plain_fit: ClassVar[bool] = False  # No fit parameters, and a built-in loss.
    # Whether the first list fixes much for good, as a kernel's width or a scaler.
    is_set_by_first_list = False
    # Whether a model that could be fitted can always predict. Neighbours can't.
    always_predicts = False
    model: Any

    def __init__(self, task: Task, loss: Loss) -> None:
        self.task, self.loss = task, loss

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
        """Convert rows that will be scored in every round.

        ``share`` is their part of all such rows, by which to divide any cache.
        """
        return X

    def outputs(self, prepared: Any) -> Outputs:
        """Return the current model's outputs, by the fastest way."""
        return self.loss.read(self.model, prepared)


MakeLearner = Callable[[Task, Loss], Learner]
