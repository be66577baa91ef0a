"""One or several numbers for each row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray
from sklearn.svm import SVR
from sklearn.utils import column_or_1d

from p2l_sklearn._losses.base import Loss
from p2l_sklearn._losses.errors import AbsoluteError, OwnLoss, QuantileError
from p2l_sklearn._models.constant import ConstantRegressor
from p2l_sklearn._models.parts import is_net, tags_of
from p2l_sklearn._models.pipelines import final_estimator
from p2l_sklearn._models.quantile_pair import QuantilePair
from p2l_sklearn._naming import stored
from p2l_sklearn._tasks.base import Task, complete_array


@stored
@dataclass(frozen=True)
class Regression(Task):
    """y holds a number for each row, or a row of numbers."""

    estimator_type = "regressor"
    losses: ClassVar[Mapping[str, type[Loss]]] = {
        "auto": AbsoluteError,
        "absolute_error": AbsoluteError,
        "quantile": QuantileError,
    }

    def default_estimator(self) -> Any:
        """Return an SVR."""
        return SVR()

    def constant_model(self) -> Any:
        """Return a model that predicts the mean."""
        return ConstantRegressor()

    def own_loss(
        self, threshold: float | None, function: Any, name: str | None
    ) -> Loss:
        """Wrap the function, which alone decides what fails."""
        return OwnLoss(threshold, function, name)

    def check_y(self, y: Any, base: Any, n_rows: int) -> NDArray[Any]:
        """Return numbers. A single column is flattened for a base that needs that."""
        values = complete_array(y)
        if values.dtype.kind not in "biuf":
            raise ValueError(
                f"y holds {values.flat[0]!r}, but a regressor needs numbers. "
                "Convert y, or use P2LClassifier for labels."
            )
        takes_columns = tags_of(base).target_tags.multi_output or is_net(
            final_estimator(base)
        )
        if values.shape[1:] == (1,) and not takes_columns:
            values = column_or_1d(values, warn=True)
        return values

    def as_estimator(self, given: Any) -> Any:
        """Join a pair of estimators, for the lower and the upper quantile."""
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        return QuantilePair(*given) if is_pair else given
