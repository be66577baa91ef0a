"""What the benchmarks' reports share."""

import os
import platform
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from joblib import Parallel, delayed
from threadpoolctl import threadpool_info
from tqdm import tqdm


def print_table(table: pd.DataFrame, digits: int = 3) -> None:
    """Print a frame as a Markdown table."""
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    for row in rows:
        cells = (f"{c:.{digits}f}" if isinstance(c, float) else str(c) for c in row)
        print("|", " | ".join(cells), "|", flush=True)
    print()


def print_machine() -> None:
    """Print what a timing depends on."""
    threads = max(pool["num_threads"] for pool in threadpool_info())
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, {threads} thread(s), Python "
        f"{platform.python_version()}, scikit-learn {sklearn.__version__}\n"
    )


def geometric_mean(values: Any) -> float:
    """Return the geometric mean."""
    return float(np.exp(np.mean(np.log(values))))


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return a call's duration in seconds, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def run_all(
    trial: Callable[..., Any], jobs: Iterable[tuple[Any, ...]], n_jobs: int = 1
) -> list[Any]:
    """Run a trial for each tuple of arguments, with a progress bar."""
    jobs = list(jobs)
    run = Parallel(n_jobs, return_as="generator")
    return list(tqdm(run(delayed(trial)(*job) for job in jobs), total=len(jobs)))
