"""Warning of a ``target_class`` cut-off that is true to its target, and useless."""

import numpy as np

from p2l_sklearn._fitted.state import Fit
from p2l_sklearn._training.problem import Problem

_NEARLY_ALL = 0.9
_SAMPLE_SIZE = 1000
_TIED = 1e-4  # Losses this close to the cut-off count as equal to it.


def useless_cut_off(problem: Problem, fit: Fit) -> str:
    """Say why, if nearly all rows of the other classes get the target class."""
    label, cut_off = problem.parameters.target_class, fit.threshold
    if label is None or cut_off is None or cut_off == np.inf:
        return ""
    table, certifying = problem.table, problem.all_certifying
    others = certifying[~problem.loss.ranked(table.y[certifying])][:_SAMPLE_SIZE]
    if not len(others):
        return ""
    # A row gets the class if its loss, were it of that class, is within the cut-off.
    losses = fit.predictor.losses(table.X, np.full_like(table.y, label), others).losses
    if (share := np.mean(losses <= cut_off)) < _NEARLY_ALL:
        return ""
    if np.mean(losses < cut_off - _TIED * (1 + abs(cut_off))) < _NEARLY_ALL:
        cause = (
            "The scores are tied: the estimator gives some rows of that class the same "
            "low score as the others, so no cut-off can part them. Use an estimator "
            "with finer scores, such as logistic regression, a booster, or trees with "
            "a larger min_samples_leaf"
        )
    else:
        cause = (
            "The labels are too noisy for this target: some rows of that class score "
            "as low as nearly any other row. Check their labels, add features"
        )
    return (
        f"The cut-off admits nearly every row: predict gives {label!r} for {share:.0%} "
        f"of the other classes' rows, so the certificate is true but of little use. "
        f"{cause}, or raise target_risk."
    )
