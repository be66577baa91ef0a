"""Time certified fits against their baselines, as medians over seeds."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.report import print_machine, print_table, timed
from benchmarks.speed import bound, cases, tables
from benchmarks.speed.probes import peak_bytes


def all_cases(mnist: Path | None) -> dict[str, Callable[[int], cases.Case]]:
    """Return each case's name, and a function that builds it for a seed."""
    return {
        "svc-1k": partial(cases.small_svc, mnist),
        "svc-10k": partial(cases.large_svc, mnist),
        "logistic-20k": partial(cases.logistic, 20_000),
        "logistic-200k": partial(cases.logistic, 200_000),
        "logistic-1m": partial(cases.logistic, 1_000_000),
        "mnist-net": partial(cases.classifier_net, mnist),
        "sinc-net": cases.regression_net,
        "focused": cases.focused,
        "search": cases.search,
    }


def measure(build: Callable[[int], cases.Case], repeats: int) -> dict[str, Any]:
    """Probe one fit, then time fit and baseline in turn."""
    case = build(0)
    case.fit()  # Lazy imports, 60 MB of them for torch, would count as the fit's.
    peak = peak_bytes(case.fit)
    size, runs = case.X.nbytes, []
    for seed in range(repeats):
        case = build(seed)
        (ours, model), (theirs, other) = timed(case.fit), timed(case.baseline)
        looser = model.risk_bound_ / getattr(other, "risk_bound_", np.nan)
        runs.append((ours, theirs, ours / theirs, model.risk_bound_, looser))
        if ours + theirs > 15:  # A run this long varies little.
            break
    ours, theirs, ratio, risk, looser = np.median(runs, axis=0)
    return {
        "Fit, s": ours,
        "Baseline": case.baseline_name,
        "Baseline, s": theirs,
        "Ratio": ratio,
        "Bound": risk,
        "Bound ratio": "" if np.isnan(looser) else looser,
        "Peak, MB": f"{peak / 1e6:.1f}",
        "X, MB": f"{size / 1e6:.1f}",
    }


def main() -> None:
    """Print the table."""
    names = [*all_cases(None), "bound", "tables"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--mnist", type=Path, help="an .npz file, in place of OpenML")
    args = parser.parse_args()
    print_machine()
    rows = [
        {"Case": name, **measure(build, args.repeats)}
        for name, build in all_cases(args.mnist).items()
        if name in args.cases
    ]
    if rows:
        print_table(pd.DataFrame(rows))
    if "tables" in args.cases:
        with threadpool_limits(1):
            print_table(pd.DataFrame(map(tables.measure, tables.problems())), digits=1)
    if "bound" in args.cases:
        rows = [bound.compare(k, 10**6, args.repeats) for k in (100, 10_000, 100_000)]
        print_table(pd.DataFrame(rows).astype({"k": str}), digits=1)


if __name__ == "__main__":
    main()
