"""An outlier detector's loss, and the model that flags the rows above a cut-off."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2l_sklearn._engine.ranking import Floats
from p2l_sklearn._losses.base import Loss
from p2l_sklearn._models.adapters import WithCutOff
from p2l_sklearn._models.outputs import Outputs
from p2l_sklearn._models.pipelines import copy_if_pipeline
from p2l_sklearn._naming import stored


@stored
@dataclass(frozen=True)
class OutlierScore(Loss):
    """Minus ``score_samples``, so that the least normal row has the largest loss."""

    name = "outlier score"

    @classmethod
    def check_estimator(cls, base: Any) -> None:
        """Raise if the base hides its scores."""
        if not hasattr(base, "score_samples"):
            raise ValueError(
                f"estimator={base!r} offers no score_samples for new rows. End it in a "
                "detector that does. LocalOutlierFactor needs novelty=True."
            )

    def read(self, model: Any, X: Any) -> Outputs:
        """Return the scores. The base's own ``predict`` plays no part."""
        return Outputs(_scores(model, X))

    def losses(self, outputs: Outputs, y: NDArray[Any], model: Any, X: Any) -> Floats:
        """Return the negated scores."""
        return -outputs.predictions.reshape(len(y)).astype(float)

    def certified_model(self, model: Any, threshold: float | None) -> Any:
        """Apply the threshold. An infinite one flags no row that has a score."""
        return CutOffDetector(model, np.inf if threshold is None else threshold)

    def failure(self, threshold: float | None) -> str:
        """Say what a failing row does."""
        return "is flagged as an outlier"


@stored
class CutOffDetector(WithCutOff):
    """Flags a row unless its score is at least ``offset_``, so one of NaN too."""

    def __init__(self, estimator: Any, cut_off: float) -> None:
        self.estimator = estimator
        self.cut_off = cut_off

    @property
    def offset_(self) -> float:
        """The lowest score that is not flagged."""
        return -self.cut_off

    def score_samples(self, X: Any) -> NDArray[Any]:
        """Return the base's scores."""
        return _scores(self.estimator, X)

    def decision_function(self, X: Any) -> Floats:
        """Return the scores less ``offset_``, in the loss's double precision."""
        above: Floats = self.score_samples(X).astype(float) - self.offset_
        return above

    def predict(self, X: Any) -> NDArray[Any]:
        """Return -1 for a row that is flagged, and 1 for the others."""
        return np.where(self.score_samples(X).astype(float) >= self.offset_, 1, -1)


def _scores(model: Any, X: Any) -> NDArray[Any]:
    return np.ravel(model.score_samples(copy_if_pipeline(model, X)))
