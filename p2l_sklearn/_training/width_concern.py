"""Warning of outputs that share one interval width, though their errors differ."""

import numpy as np

from p2l_sklearn._losses.errors import AbsoluteError
from p2l_sklearn._training.problem import Problem
from p2l_sklearn._training.trainee import EstimatorTrainee

_RATIO = 10
_SAMPLE_SIZE = 1000
_EXACT = 1e-6  # An error this small, as a share of its output's spread, counts as none.


def shared_width(problem: Problem, trainee: EstimatorTrainee) -> str:
    """Say so, if one output's typical error is ten times another's."""
    y, rows = problem.table.y, problem.split.pretraining[:_SAMPLE_SIZE]
    if type(problem.loss) is not AbsoluteError or y[0].size == 1 or not len(rows):
        return ""
    errors = trainee.absolute_errors(rows)
    if not len(errors := errors[np.isfinite(errors).all(axis=1)]):
        return ""
    sizes, spreads = errors.mean(axis=0), y[rows].reshape(len(rows), -1).std(axis=0)
    what = "typical errors"
    if (sizes <= _EXACT * spreads).all():  # A tree, say, fits its own rows exactly.
        sizes, what = spreads, "standard deviations"
    if sizes.max() <= _RATIO * sizes.min():
        return ""
    return (
        f"All outputs share one interval width, but their {what} on the pretraining "
        f"rows range from {sizes.min():.3g} (output {sizes.argmin()}) to "
        f"{sizes.max():.3g} (output {sizes.argmax()}). The certificate holds, and says "
        "little about the smaller one. Pass scale_estimator=DummyRegressor() to give "
        "each output its own width."
    )
