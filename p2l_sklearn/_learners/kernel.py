"""SVC and SVR on a fixed kernel whose values are computed once."""

from copy import copy
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC, SVR
from sklearn.utils import check_array

from p2l_sklearn._data.growing import ConvertedRows
from p2l_sklearn._data.rows import take
from p2l_sklearn._data.table import TrainingList
from p2l_sklearn._engine.ranking import Floats, Positions
from p2l_sklearn._learners import kernel_cache
from p2l_sklearn._learners.base import Learner
from p2l_sklearn._models.outputs import Outputs, is_one_vs_one, worst_pairwise_scores

_NEAR_MARGIN = 0.1  # Rows this close to the margin, as a share of it, are kept.


_as_floats = partial(check_array, accept_sparse="csr", dtype=float, order="C")


class KernelLearner(Learner):
    """Solves on the last support vectors and the new picks, then checks the rest."""

    kind = "kernel"
    can_resume = True
    is_slow = False
    always_predicts = True
    is_set_by_first_list = True
    needs_plain_fit = True

    @staticmethod
    def suits(estimator: Any) -> bool:
        """Tell whether a fit on the support vectors alone gives this estimator back."""
        return (
            type(estimator) in (SVC, SVR)
            and estimator.kernel in ("rbf", "linear", "poly")
            and estimator.max_iter == -1
            and getattr(estimator, "probability", False) in (False, "deprecated")
            and not getattr(estimator, "break_ties", False)
        )

    def start(self, estimator: Any, data: TrainingList) -> None:
        """Fix the kernel from this list, and solve."""
        self._floats = ConvertedRows(_as_floats)
        self._gamma = _fixed_gamma(estimator.gamma, self._floats.of(data.X, len(data)))
        self._kernel = partial(_kernel, clone(estimator).set_params(gamma=self._gamma))
        self._gram = kernel_cache.Gram(self._kernel)
        self._solve(estimator, data, np.arange(len(data)))

    def resume(self, estimator: Any, data: TrainingList) -> bool:
        """Solve again, unless a class is new."""
        if len(self.task.classes(data.y)) != len(self._classes):
            return False
        new = np.arange(len(self._data), len(data))
        self._floats.of(data.X, len(data))  # This checks the new rows.
        with config_context(assume_finite=True, skip_parameter_validation=True):
            self._solve(estimator, data, np.concatenate([self._kept, new]))
        return True

    def finish(self) -> Any:
        """Fit the ordinary estimator, on the rows that shape the solution."""
        data, kept = self._data, self._kept
        return clone(self._machine).fit(
            take(data.X, kept), data.y[kept], self._costs[kept]
        )

    def prepare(self, X: Any, share: float) -> kernel_cache.Columns:
        """Give the rows their share of the cache of kernel values."""
        X = _as_floats(X)
        capacity = int(share * kernel_cache.COLUMN_CELLS / X.shape[0])
        return kernel_cache.Columns(self._kernel, X, capacity)

    def outputs(self, prepared: kernel_cache.Columns) -> Outputs:
        """Score the rows by a matrix product."""
        values = prepared.times(self._training, self._weights) + self._intercepts
        return self._outputs(values)

    def _solve(self, estimator: Any, data: TrainingList, working: Positions) -> None:
        X, y = self._floats.of(data.X, len(data)), data.y
        machine = copy(estimator)  # Unfitted, and never changed in place by a fit.
        machine.gamma = self._gamma
        classes = self.task.classes(y)
        costs = np.ones(len(y))
        if getattr(machine, "class_weight", None) == "balanced":
            # Over the whole list, whichever rows are solved on.
            _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
            machine.class_weight, costs = None, len(y) / (len(counts) * counts[codes])
        self._gram.extend(X)
        while True:
            weights, intercepts = self._fit_on(machine, X, y, costs, working)
            values = self._gram.times(weights) + intercepts
            slack, margin = _slack(machine, values, y, classes)
            near = slack > -_NEAR_MARGIN * margin - machine.tol
            if np.delete(slack, working).max(initial=0) <= machine.tol:
                break
            working = np.union1d(working, np.flatnonzero(near))
        kept = np.flatnonzero(near | weights.any(axis=1))
        self._kept = kept if weights.any() else working
        self._machine, self._data, self._training = machine, data, X
        self._costs = costs
        self._classes, self._weights, self._intercepts = classes, weights, intercepts

    def _fit_on(
        self, machine: Any, X: Any, y: NDArray[Any], costs: Floats, working: Positions
    ) -> tuple[Floats, Floats]:
        """Return each pair of classes' weights over the whole list, and intercept."""
        solver, gram = copy(machine), self._gram.among(working)
        if gram is None:
            solver.fit(X[working], y[working], costs[working])
        else:
            solver.kernel = "precomputed"
            solver.fit(gram, y[working], costs[working])
        dual = solver.dual_coef_
        dual = dual.toarray() if sparse.issparse(dual) else dual
        weights = np.zeros((len(y), len(solver.intercept_)))
        weights[working[solver.support_]] = (
            dual.T if len(dual) == 1 else _by_pair(dual, solver.n_support_)
        )
        return weights, solver.intercept_

    def _outputs(self, values: Floats) -> Outputs:
        classes = self._classes
        if isinstance(self._machine, SVR):
            return Outputs(values[:, 0])
        if len(classes) == 2:
            return Outputs(classes[(values[:, 0] >= 0) * 1], classes, values[:, 0])
        first, second = np.eye(len(classes))[np.array(np.triu_indices(len(classes), 1))]
        votes = (values > 0) @ first + (values <= 0) @ second
        if is_one_vs_one(self._machine):
            scores = worst_pairwise_scores(values, len(classes))
        else:  # As SVC.decision_function does: votes, with ties split by the sums.
            sums = values @ (first - second)
            scores = votes + sums / (3 * (np.abs(sums) + 1))
        return Outputs(classes[votes.argmax(axis=1)], classes, scores)


def _fixed_gamma(gamma: Any, X: Any) -> Any:
    if gamma == "auto":
        return 1 / X.shape[1]
    if gamma == "scale":
        spread = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        return float(1 / (X.shape[1] * spread)) if spread else 1.0
    return gamma


def _kernel(machine: Any, X: Any, Y: Any) -> Floats:
    settings = {name: getattr(machine, name) for name in ("gamma", "degree", "coef0")}
    # Each row was checked when it was converted.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        values = pairwise_kernels(X, Y, machine.kernel, filter_params=True, **settings)
    return np.asarray(values)


def _by_pair(dual: Floats, counts: NDArray[np.intp]) -> Floats:
    """Unpack libsvm's coefficients into a column for each pair of classes."""
    members = np.split(np.arange(dual.shape[1]), np.cumsum(counts)[:-1])
    pairs = list(combinations(range(len(counts)), 2))
    weights = np.zeros((dual.shape[1], len(pairs)))
    for column, (i, j) in enumerate(pairs):
        weights[members[i], column] = dual[j - 1, members[i]]
        weights[members[j], column] = dual[i, members[j]]
    return weights


def _slack(
    machine: Any, values: Floats, y: NDArray[Any], classes: NDArray[Any]
) -> tuple[Floats, float]:
    """Return how far each row violates the margin, and the margin's width."""
    if isinstance(machine, SVR):
        return np.abs(y - values[:, 0]) - machine.epsilon, machine.epsilon
    # With two classes, scikit-learn turns the sign so as to favour the second.
    margins = worst_pairwise_scores(
        -values if len(classes) == 2 else values, len(classes)
    )
    return 1 - margins[np.arange(len(y)), np.searchsorted(classes, y)], 1.0
