"""The PAC-Bayes baseline: Gaussian weights around a net trained on other rows."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from benchmarks.paper.holdout import batches, outputs, seeded, train
from benchmarks.paper.pac_bayes_bound import kl_inverse, log_term, pac_bayes_bound
from benchmarks.paper.problems import Mnist


class GaussianLayer(nn.Module):
    """A linear layer with independent Gaussian weights, the bias the last column."""

    def __init__(self, layer: nn.Linear, prior_sd: float) -> None:
        super().__init__()
        self.prior_mean = torch.column_stack([layer.weight, layer.bias]).detach()
        self.prior_sd = prior_sd
        self.mean = nn.Parameter(self.prior_mean.clone())
        self.log_variance_ratio = nn.Parameter(torch.zeros_like(self.mean))

    def forward(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and variance of the outputs, which are independent."""
        X = nn.functional.pad(X, (0, 1), value=1.0)
        variance = linear(X**2, self.log_variance_ratio.exp()) * self.prior_sd**2
        return linear(X, self.mean), variance

    def divergence(self) -> Tensor:
        """Return KL(posterior || prior)."""
        shift = (self.mean - self.prior_mean).square().sum() / self.prior_sd**2
        spread = (self.log_variance_ratio.expm1() - self.log_variance_ratio).sum()
        return (shift + spread) / 2


class GaussianNet(nn.Module):
    """A ReLU net that acts as if each row had its own draw of all the weights.

    Given a layer's input, its outputs are Gaussian, so it draws those instead.
    """

    def __init__(self, prior: nn.Module, prior_sd: float) -> None:
        super().__init__()
        layers = [layer for layer in prior.modules() if isinstance(layer, nn.Linear)]
        self.layers = nn.ModuleList(GaussianLayer(one, prior_sd) for one in layers)

    def forward(self, X: Tensor) -> Tensor:
        """Draw the two scores of each row."""
        return _draw(*self._score_moments(X))

    def error_chance(self, X: Tensor, y: Tensor) -> Tensor:
        """Return each row's chance of error, given a draw of the hidden layers."""
        mean, variance = self._score_moments(X)
        margin = (mean[:, 1] - mean[:, 0]) * (2 * y - 1)
        return torch.special.ndtr(-margin / variance.sum(dim=1).sqrt())

    def divergence(self) -> Tensor:
        """Return KL(posterior || prior)."""
        return torch.stack([layer.divergence() for layer in self.layers]).sum()

    def _score_moments(self, X: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.layers[:-1]:
            X = _draw(*layer(X)).relu()
        return self.layers[-1](X)


def pac_bayes_trial(
    problem: Mnist,
    *,
    seed: int,
    n_rows: int,
    share: float,
    net: dict[str, Any],
    prior_sd: float,
    posterior: dict[str, Any],
    n_draws: int,
) -> dict[str, Any]:
    """Train a prior and a posterior at one point of the grid."""
    X, y, X_test, y_test = problem.sample(seed, n_rows)
    cut = round(share * n_rows)
    n = n_rows - cut
    passes = math.ceil(n_draws / n)
    with seeded(seed):
        model = GaussianNet(train(problem.net(**net), X[:cut], y[:cut]), prior_sd)
        train_posterior(model, X[cut:], y[cut:], **posterior)
        fails = [problem.fails(outputs(model, X[cut:]), y[cut:]) for _ in range(passes)]
        risk = problem.fails(outputs(model, X_test), y_test).mean()
    return {
        "k": int(np.sum(fails)),
        "n_draws": passes * n,
        "divergence": model.double().divergence().item(),
        "n": n,
        "risk": float(risk),
    }


def pac_bayes_trial_bound(trial: Any, delta: float) -> float:
    """Return the bound of a saved trial."""
    return pac_bayes_bound(trial.k, trial.n_draws, trial.divergence, trial.n, delta)


def train_posterior(
    model: GaussianNet,
    X: np.ndarray,
    y: np.ndarray,
    *,
    lr: float,
    momentum: float,
    epochs: int,
    batch_size: int,
    delta: float,
) -> None:
    """Minimise the bound itself, on the 0-1 loss."""
    inputs, targets = torch.tensor(X), torch.tensor(y)
    optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=momentum)
    for batch in batches(len(X), batch_size, epochs):
        error = model.error_chance(inputs[batch], targets[batch]).mean()
        limit = (model.divergence() + log_term(len(X), delta)) / len(X)
        optimizer.zero_grad()
        kl_inverse_tangent(error, limit).backward()
        optimizer.step()


def kl_inverse_tangent(q: Tensor, limit: Tensor) -> Tensor:
    """Return a linear function with the gradient of ``kl_inverse(q, limit)``."""
    at = min(max(q.item(), 1e-6), 0.999)
    p = kl_inverse(at, limit.item())
    # Differentiate kl(q || p) = limit implicitly.
    log_odds_ratio = math.log(p * (1 - at) / (at * max(1 - p, 1e-15)))
    return p * (1 - p) / (p - at) * (limit + log_odds_ratio * q)


def _draw(mean: Tensor, variance: Tensor) -> Tensor:
    return mean + variance.sqrt() * torch.randn_like(mean)
