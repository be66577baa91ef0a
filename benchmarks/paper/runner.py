"""Run trials in parallel, saving each as it ends so that a long run resumes."""

import argparse
import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from tqdm.auto import tqdm

# A function of a problem, with every setting that it depends on as a keyword.
Trial = partial[dict[str, Any]]

RESULTS = Path(__file__).parents[1] / "results" / "paper"


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that every experiment has."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--quick", action="store_true", help="a tiny run that only checks the code")
    add("--n-jobs", type=int, default=1, help="processes; -1 for one on each core")
    add("--results", type=Path, default=RESULTS, help="folder of the saved trials")
    add("--figures", type=Path, help="folder for the figure (default: --results)")
    return parser


def run_trials(
    problem: Any, methods: Mapping[str, Sequence[Trial]], folder: Path, n_jobs: int = 1
) -> dict[str, pd.DataFrame]:
    """Return a table for each method, with a row of settings and results a trial.

    A trial is read back from the folder if its function, its settings, the problem's
    ``repr`` and the library's version are all as they were when it was saved.
    """
    folder.mkdir(parents=True, exist_ok=True)
    context = [repr(problem), version("p2l_sklearn")]
    files = {
        method: {folder / _file_name(trial, context): trial for trial in trials}
        for method, trials in methods.items()
    }
    _run_missing(problem, {p: t for f in files.values() for p, t in f.items()}, n_jobs)
    return {
        method: pd.DataFrame([json.loads(path.read_text()) for path in paths])
        for method, paths in files.items()
    }


def _file_name(trial: Trial, context: list[str]) -> str:
    key = json.dumps([trial.keywords, context], sort_keys=True)
    return f"{trial.func.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.json"


def _run_missing(problem: Any, trials: dict[Path, Trial], n_jobs: int) -> None:
    missing = [path for path in trials if not path.exists()]
    jobs = (delayed(_run_and_save)(problem, trials[path], path) for path in missing)
    finished = Parallel(n_jobs, return_as="generator_unordered")(jobs)
    n_saved = len(trials) - len(missing)
    for _ in tqdm(finished, total=len(trials), initial=n_saved, unit="trial"):
        pass


def _run_and_save(problem: Any, trial: Trial, path: Path) -> None:
    # Renaming is atomic, so an interrupted run leaves no half-written result.
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(trial.keywords | trial(problem)))
    draft.replace(path)
