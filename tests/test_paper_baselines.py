"""The baselines' bounds, against answers found another way."""

import math
from types import SimpleNamespace

import mpmath
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import beta, binom
from torch.distributions import Normal, kl_divergence

from benchmarks.paper import report
from benchmarks.paper.holdout import (
    holdout_trial,
    holdout_trial_bound,
    outputs,
    seeded,
    train,
)
from benchmarks.paper.nets import sinc_net
from benchmarks.paper.pac_bayes import GaussianNet, kl_inverse_tangent, train_posterior
from benchmarks.paper.pac_bayes_bound import kl_inverse, pac_bayes_bound
from benchmarks.paper.problems import Sinc


def exact_kl_inverse(q, limit):
    def excess(p):
        return q * mpmath.log(q / p) + (1 - q) * mpmath.log((1 - q) / (1 - p)) - limit

    return float(mpmath.findroot(excess, (q, 1 - 1e-12), solver="bisect", tol=1e-24))


@pytest.fixture
def gaussian_net():
    with seeded(0):
        prior = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))
        net = GaussianNet(prior, prior_sd=0.2)
        for parameter in net.parameters():
            parameter.data += 0.5 * torch.randn_like(parameter)
    return net


def weights_of(layer):
    return Normal(layer.mean, layer.prior_sd * (layer.log_variance_ratio / 2).exp())


@pytest.mark.parametrize(("k", "n"), [(0, 40), (24, 140), (29, 300)])
def test_holdout_bound_solves_the_papers_equation_4(k, n):
    bound = holdout_trial_bound(SimpleNamespace(k=k, n=n), 0.035)
    assert binom.cdf(k, n, bound) == pytest.approx(0.035)


def test_holdout_trial_trains_on_the_first_rows_and_counts_on_the_rest():
    problem, settings = Sinc(n_test=500), {"max_epochs": 30}
    X, y, X_test, y_test = problem.sample(3, 100)
    with seeded(3):
        net = sinc_net(**settings).fit(X[:30], y[:30])
    assert holdout_trial(problem, seed=3, n_rows=100, share=0.3, net=settings) == {
        "k": np.sum(abs(net.predict(X[30:]) - y[30:]) > 0.1),
        "n": 70,
        "risk": np.mean(abs(net.predict(X_test) - y_test) > 0.1),
    }


def test_a_diverged_net_fails_on_every_row():
    X, y, _, _ = Sinc().sample(0, 10)
    with seeded(0):
        module = train(sinc_net(lr=1e6, max_epochs=30), X, y)
    assert Sinc().fails(outputs(module, X), y).all()


def test_choosing_from_a_grid_costs_delta_over_its_size():
    trials = pd.DataFrame(
        {"seed": [0, 0, 0, 1, 1, 1], "k": [9, 4, 7, 2, 8, 5], "risk": range(6)}
    ).assign(n=100, n_rows=200, share=0.5)
    rows = report.baseline_rows("A", trials, holdout_trial_bound, 0.03)
    k = np.array([4, 2])
    for name, level in {"A": 0.03, "A, δ/G": 0.01}.items():
        chosen = rows[name].sort_values("seed")
        assert chosen["risk"].tolist() == [1, 3]
        assert chosen["bound"].tolist() == pytest.approx(
            beta.isf(level, k + 1, 100 - k)
        )


@pytest.mark.parametrize(("q", "limit"), [(0.001, 1e-4), (0.1, 0.03), (0.6, 1.0)])
def test_kl_inverse_matches_mpmath_from_above(q, limit):
    assert 0 <= kl_inverse(q, limit) - exact_kl_inverse(q, limit) + 1e-14 < 1e-10


def test_kl_inverse_at_the_edges():
    assert kl_inverse(0.0, 0.2) == pytest.approx(1 - math.exp(-0.2))
    assert kl_inverse(1.0, 0.2) == kl_inverse(0.1, math.nan) == 1.0


def test_pac_bayes_bound_splits_delta_as_the_paper_does():
    empirical = exact_kl_inverse(0.09, math.log(2 / 0.01) / 10_000)
    expected = exact_kl_inverse(empirical, (3.0 + math.log(2 * 20 / 0.025)) / 400)
    assert pac_bayes_bound(900, 10_000, 3.0, 400, 0.035) == pytest.approx(expected)


def test_pac_bayes_bound_of_a_fixed_model_is_no_tighter_than_the_exact_one():
    for k in range(50):
        exact = beta.isf(0.035, k + 1, 50 - k)
        assert pac_bayes_bound(k * 10**9, 50 * 10**9, 0.0, 50, 0.035) >= exact


def test_tangent_has_the_gradient_of_kl_inverse():
    point = torch.tensor([0.1, 0.03], dtype=torch.float64, requires_grad=True)
    kl_inverse_tangent(*point).backward()
    differences = [
        (kl_inverse(0.1 + a, 0.03 + b) - kl_inverse(0.1 - a, 0.03 - b)) / 2e-6
        for a, b in 1e-6 * np.eye(2)
    ]
    assert point.grad.tolist() == pytest.approx(differences, rel=1e-5)


def test_divergence_matches_torch(gaussian_net):
    expected = sum(
        kl_divergence(weights_of(layer), Normal(layer.prior_mean, 0.2)).sum()
        for layer in gaussian_net.layers
    )
    assert gaussian_net.divergence().item() == pytest.approx(expected.item(), rel=1e-5)


@torch.no_grad()
def test_drawing_outputs_is_the_same_as_drawing_weights(gaussian_net):
    X = torch.tensor([[1.5, -1.0, 0.5]]).repeat(40_000, 1)
    with seeded(1):
        scores = hidden = X
        for layer in gaussian_net.layers:
            weights = weights_of(layer).sample((len(X),))
            scores = (weights[..., :-1] @ hidden[..., None])[..., 0] + weights[..., -1]
            hidden = scores.relu()
        drawn = gaussian_net(X)
        chance = gaussian_net.error_chance(X, torch.zeros(len(X))).mean()
    expected = scores.argmax(dim=1).float().mean().item()
    assert 0.05 < expected < 0.95
    assert drawn.argmax(dim=1).float().mean() == pytest.approx(expected, abs=0.015)
    assert chance == pytest.approx(expected, abs=0.015)
    assert torch.allclose(drawn.std(dim=0), scores.std(dim=0), rtol=0.03)


def test_training_moves_the_posterior_and_leaves_the_prior(gaussian_net):
    X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    priors = [layer.prior_mean.clone() for layer in gaussian_net.layers]
    before = gaussian_net.divergence()
    settings = {"lr": 0.1, "momentum": 0.9, "epochs": 10, "batch_size": 100}
    with seeded(0):
        train_posterior(gaussian_net, X, np.int64(X[:, 0] > 0), delta=0.035, **settings)
    assert gaussian_net.divergence() < before
    for layer, prior in zip(gaussian_net.layers, priors, strict=True):
        assert torch.equal(layer.prior_mean, prior)
