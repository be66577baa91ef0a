"""The paper's figure 1: the bound against the size of the compression set."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.paper import figures
from benchmarks.paper.report import markdown
from benchmarks.paper.runner import make_parser, run_trials
from p2l_sklearn import risk_bound

N_ROWS = 500
DELTAS = (1e-6, 1e-4, 1e-2)


def curve_trial(n: int, *, delta: float, step: int) -> dict[str, Any]:
    """Compute the two-sided bound at every ``step``-th size."""
    sizes = list(range(0, n + 1, step))
    return {"sizes": sizes, "bounds": [risk_bound(k, n, delta) for k in sizes]}


def draw(curves: pd.DataFrame) -> Figure:
    """Draw a line for each column."""
    figure = Figure(figsize=(4.6, 3.6), layout="constrained")
    ax = figure.subplots()
    ax.plot(curves, label=list(curves))
    ax.plot([0, N_ROWS], [0, 1], "k:", label="k / N")
    ax.set(xlabel="k", ylabel="ε(k, δ)", xlim=(0, N_ROWS), ylim=(0, 1))
    ax.legend(title=f"N = {N_ROWS}")
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    """Compute the curves that are not yet saved, then print a few of their values."""
    options = make_parser(__doc__).parse_args(arguments)
    step = 50 if options.quick else 1
    trials = {"curves": [partial(curve_trial, delta=d, step=step) for d in DELTAS]}
    results = run_trials(N_ROWS, trials, options.results, options.n_jobs)["curves"]
    curves = pd.DataFrame(
        {
            f"δ = {curve.delta:.0e}": pd.Series(curve.bounds, index=curve.sizes)
            for curve in results.itertuples()
        }
    )
    lines = [[str(k), *curves.loc[k].map("{:.3f}".format)] for k in (0, 50, 100, 250)]
    print(markdown(["k", *curves], lines))
    figures.save(draw(curves), "figure1", options)


if __name__ == "__main__":
    main()
