import pytest

from p2l_sklearn import Certificate, holdout_bound
from p2l_sklearn._record.budget import budget_failure, budget_level
from tests import budget_level as reference


@pytest.mark.parametrize("delta", [0.3, 0.05, 1e-9])
@pytest.mark.parametrize(
    ("budget", "n"), [(1, 2), (3, 12), (1, 900), (14, 500), (150, 1500), (700, 800)]
)
def test_the_level_is_safe_and_close_to_the_exact_one(budget, n, delta):
    """The reference tries every k. Its finer slices of s only lower its figure."""
    level = budget_level(budget, n, delta)
    failure = reference.budget_failure(budget, n, level, steps=400 if n > 600 else 3000)
    assert 0.8 * delta < failure <= delta


def test_the_level_at_any_n_lies_near_its_limit():
    for budget, n in [(10, 10**9), (10**4, 10**6), (10**8, 10**9)]:
        level = budget_level(budget, n, 0.05)
        assert budget_failure(budget, n, level) <= 0.05
        assert 2.1 < 0.05 / level < 2.9


def test_the_figures_of_the_design():
    def bound(budget, **facts):
        words = {"failure": "fails", "stop_reason": "refit_budget", "bound": "budget"}
        counts = {"compression_size": 46, "n_samples": 500, "pick_budget": budget}
        return Certificate(delta=0.05, **words, **counts, **facts).risk_bound

    assert bound(0) == holdout_bound(46, 500)
    assert bound(14) == pytest.approx(0.121, abs=6e-4)
    level = budget_level(14, 500, 0.05 / 8)
    assert bound(14, n_candidates=8) == pytest.approx(holdout_bound(46, 500, level))
