"""The test-set baseline: train on some rows, and count failures on the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from benchmarks.paper.problems import Problem
from p2l_sklearn import holdout_bound


def holdout_trial(
    problem: Problem, *, seed: int, n_rows: int, share: float, net: dict[str, Any]
) -> dict[str, Any]:
    """Train at one point of the grid. k of the n rows held out fail."""
    X, y, X_test, y_test = problem.sample(seed, n_rows)
    cut = round(share * n_rows)
    with seeded(seed):
        module = train(problem.net(**net), X[:cut], y[:cut])
    return {
        "k": int(problem.fails(outputs(module, X[cut:]), y[cut:]).sum()),
        "n": n_rows - cut,
        "risk": float(problem.fails(outputs(module, X_test), y_test).mean()),
    }


def holdout_trial_bound(trial: Any, delta: float) -> float:
    """Return the binomial bound of a saved trial."""
    return holdout_bound(int(trial.k), int(trial.n), delta)


def train(net: Any, X: np.ndarray, y: np.ndarray) -> torch.nn.Module:
    """Train a skorch net's module in bare torch, which is several times faster."""
    net.initialize()
    inputs, targets = torch.tensor(X), torch.tensor(y)
    for batch in batches(len(X), net.batch_size, net.max_epochs):
        net.optimizer_.zero_grad()
        net.criterion_(net.module_(inputs[batch]), targets[batch]).backward()
        net.optimizer_.step()
    return net.module_.eval()


def batches(n_rows: int, size: int, epochs: int) -> Iterator[Any]:
    """Yield the rows of each step, reshuffled each epoch. Size -1 is all rows."""
    for _ in range(epochs):
        yield from [slice(None)] if size == -1 else torch.randperm(n_rows).split(size)


@torch.no_grad()
def outputs(module: torch.nn.Module, X: np.ndarray) -> np.ndarray:
    """Run a module on an array."""
    return module(torch.tensor(X)).numpy()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator, and put it back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
