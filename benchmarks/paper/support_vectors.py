"""The paper's appendix C: does P2L recover an SVM or SVR, and its support vectors?"""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.svm import SVC, SVR

from benchmarks.paper import figures
from benchmarks.paper.problems import Disc, Sinc
from benchmarks.paper.report import markdown, mean_and_spread
from benchmarks.paper.runner import make_parser, run_trials
from p2l_sklearn import CertificateWarning, P2LClassifier, P2LRegressor

ALGORITHM_1 = {"pretrain_size": 0, "picks_per_round": 1, "shuffle": False}
HARD_MARGIN = {"kernel": "linear", "C": 1e6, "tol": 1e-4}
TUBE = {"epsilon": 0.1, "C": 1.0, "tol": 1e-6}
SVM_CASES = {
    "SVM": {"svm": HARD_MARGIN, "threshold": None},
    "SVM, rows in the margin fail": {"svm": HARD_MARGIN, "threshold": -0.999},
}
SVR_CASES = {
    f"SVR, `gamma={gamma}`": {"svm": TUBE | {"gamma": gamma}, "threshold": 0.1}
    for gamma in (0.1, 10)
}


def fit_both(
    problem: Disc | Sinc,
    X: np.ndarray,
    y: np.ndarray,
    svm: dict[str, Any],
    threshold: float | None,
) -> tuple[Any, Any]:
    """Return the plain model, and P2L around the same estimator."""
    base, p2l = (
        (SVC, P2LClassifier) if isinstance(problem, Disc) else (SVR, P2LRegressor)
    )
    model = p2l(base(**svm), decision_threshold=threshold, **ALGORITHM_1)
    with warnings.catch_warnings():
        # The first pick has one class, on which no SVM can be fitted.
        warnings.filterwarnings("ignore", ".*got 1 class", CertificateWarning)
        return clone(model.estimator).fit(X, y), model.fit(X, y)


def overlap_trial(
    problem: Disc | Sinc, *, seed: int, n_rows: int, **case: Any
) -> dict[str, Any]:
    """Compare the two models' predictions, and the picks with the support vectors."""
    X, y, X_test, _ = problem.sample(seed, n_rows)
    plain, model = fit_both(problem, X, y, **case)
    gaps = np.abs(plain.predict(X_test) - model.predict(X_test))
    return {
        "agreement": float(np.mean(gaps <= 1e-3)),
        "n_support": len(plain.support_),
        "k": len(model.compression_set_),
        "overlap": float(np.isin(plain.support_, model.compression_set_).mean()),
    }


def table(results: dict[str, pd.DataFrame]) -> str:
    """Tabulate agreement and overlap."""
    header = ["Model", "Trials", "Agreement", "Least agreement", "Support vectors"]
    header += ["Picks", "Support vectors picked", "Trials with all picked"]
    lines = [
        [
            name,
            str(len(trials)),
            mean_and_spread(trials["agreement"], ".4f"),
            f"{trials['agreement'].min():.4f}",
            mean_and_spread(trials["n_support"], ".1f"),
            mean_and_spread(trials["k"], ".1f"),
            mean_and_spread(trials["overlap"], ".0%"),
            str((trials["overlap"] == 1).sum()),
        ]
        for name, trials in results.items()
    ]
    return markdown(header, lines)


def draw_svm(ax: Axes, problem: Disc, n_rows: int) -> None:
    """Draw both boundaries on the first data set."""
    X, y, _, _ = problem.sample(0, n_rows)
    plain, model = fit_both(problem, X, y, **SVM_CASES["SVM"])
    grid = np.meshgrid(*[np.linspace(-1, 1, 100)] * 2)
    points = problem.lift(np.column_stack([axis.ravel() for axis in grid]))
    for fitted, color, style in ((model, "C3", "-"), (plain, "C0", "--")):
        scores = fitted.decision_function(points).reshape(grid[0].shape)
        ax.contour(*grid, scores, levels=[0], colors=color, linestyles=style)
    ax.scatter(X[:, 0], X[:, 1], s=4, c=np.where(y == 1, "0.45", "0.8"))
    _mark(ax, X[:, :2], plain, model)
    ax.set(title="SVM", xlabel="$x_1$", ylabel="$x_2$", aspect="equal")


def draw_svr(ax: Axes, problem: Sinc, n_rows: int) -> None:
    """Draw both curves on the first data set, for the narrower kernel."""
    X, y, _, _ = problem.sample(0, n_rows)
    name, case = list(SVR_CASES.items())[-1]
    plain, model = fit_both(problem, X, y, **case)
    x = np.linspace(X.min(), X.max(), 200)[:, None]
    ax.fill_between(x[:, 0], *model.predict_interval(x), color="C3", alpha=0.12, lw=0)
    ax.plot(x, model.predict(x), "C3-", label="P2L")
    ax.plot(x, plain.predict(x), "C0--", label="Plain model")
    ax.scatter(X, y, s=4, c="0.45")
    _mark(ax, np.column_stack([X, y]), plain, model)
    ax.set(title=name.replace("`", ""), xlabel="$x$", ylabel="$y$")
    ax.legend()


def _mark(ax: Axes, points: np.ndarray, plain: Any, model: Any) -> None:
    picks, support = points[model.compression_set_], points[plain.support_]
    ax.plot(*picks.T, "C3s", fillstyle="none", ms=9, label="Picks")
    ax.plot(*support.T, "C0^", ms=5, label="Support vectors")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the trials that are not yet saved, then print the table."""
    options = make_parser(__doc__).parse_args(arguments)
    n_trials, n_disc, n_sinc = (2, 60, 20) if options.quick else (100, 1000, 200)
    figure = Figure(figsize=(8.4, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    results = {}
    for problem, n_rows, cases in (
        (Disc(), n_disc, SVM_CASES),
        (Sinc(), n_sinc, SVR_CASES),
    ):
        trial = partial(overlap_trial, n_rows=n_rows)
        trials = {
            name: [partial(trial, seed=seed, **case) for seed in range(n_trials)]
            for name, case in cases.items()
        }
        results |= run_trials(problem, trials, options.results, options.n_jobs)
    print(table(results))
    draw_svm(left, Disc(), n_disc)
    draw_svr(right, Sinc(), n_sinc)
    figures.save(figure, "support_vectors", options)


if __name__ == "__main__":
    main()
