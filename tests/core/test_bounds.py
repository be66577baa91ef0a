import csv
from pathlib import Path

import mpmath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from p2l_sklearn import change_of_compression_bounds, holdout_bound, risk_bound
from p2l_sklearn.bounds import target_size
from p2l_sklearn.planning import rows_needed
from tests.worst_case_failure import worst_case_failure

with (Path(__file__).parents[1] / "data" / "bound_values.csv").open() as file:
    REFERENCE = list(csv.DictReader(file))


def literal_terms(k, n, eps, sizes):
    eps, ways = mpmath.mpf(eps), mpmath.binomial
    return mpmath.fsum(ways(m, k) / ways(n, k) * (1 - eps) ** (m - n) for m in sizes)


def two_sided(k, n, delta, eps):
    head = literal_terms(k, n, eps, range(k, n))
    tail = literal_terms(k, n, eps, range(n + 1, 4 * n + 1))
    return mpmath.mpf(delta) * (head / (2 * n) + tail / (6 * n))


def one_sided(k, n, delta, eps):
    return mpmath.mpf(delta) / n * literal_terms(k, n, eps, range(k, n))


def binomial(k, n, delta, eps):
    eps = mpmath.mpf(eps)
    terms = (
        mpmath.binomial(n, j) * eps**j * (1 - eps) ** (n - j) for j in range(k + 1)
    )
    return delta / mpmath.fsum(terms)


@pytest.mark.parametrize(
    "row", REFERENCE, ids=lambda r: f"{r['k']}-{r['n']}-{r['delta']}"
)
def test_reference_values(row):
    args = int(row["k"]), int(row["n"]), float(row["delta"])
    lower, upper = change_of_compression_bounds(*args)
    assert upper == risk_bound(*args)
    found = {
        "two_sided_upper": upper,
        "two_sided_lower": lower,
        "one_sided_upper": risk_bound(*args, bound="one-sided"),
        "holdout_upper": holdout_bound(*args),
    }
    assert found == pytest.approx({name: float(row[name]) for name in found}, rel=1e-9)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(1, 60), st.floats(0, 1), st.floats(-30, -0.01))
def test_each_bound_is_just_outside_the_root_of_its_literal_sum(n, share, log_delta):
    k, delta = min(int(share * n), n - 1), 10**log_delta
    lower, upper = change_of_compression_bounds(k, n, delta)
    with mpmath.workdps(60):
        for equation, eps in [
            (two_sided, upper),
            (one_sided, risk_bound(k, n, delta, bound="one-sided")),
            (binomial, holdout_bound(k, n, delta)),
        ]:
            assert eps == 1 or equation(k, n, delta, eps) >= 1
            assert equation(k, n, delta, eps - 1e-9) < 1
        assert lower == 0 or two_sided(k, n, delta, lower) >= 1
        assert two_sided(k, n, delta, lower + 1e-9) < 1 or k == 0


@pytest.mark.parametrize(("n", "delta"), [(30, 0.2), (200, 0.035)])
def test_worst_case_failure_of_the_tables(n, delta):
    def failure(bound):
        return worst_case_failure(
            [risk_bound(k, n, delta, bound=bound) for k in range(n)]
        )

    assert failure("one-sided") == pytest.approx(delta, abs=1e-6)
    assert 0.45 * delta < failure("two-sided") < 0.55 * delta


def test_the_holdout_bound_is_not_valid_as_a_table():
    assert worst_case_failure([holdout_bound(k, 200, 0.035) for k in range(200)]) > 0.3


@pytest.mark.parametrize(("target", "n"), [(0.1, 29), (0.05, 500), (0.999, 40)])
def test_target_size_is_the_largest_that_certifies(target, n):
    size = target_size(target, n, 0.05)
    assert holdout_bound(size - 1, n, 0.05) <= target < holdout_bound(size, n, 0.05)


def test_rows_needed():
    assert rows_needed(0.1, 0.05) == 29
    assert target_size(0.1, 28, 0.05) == 0


@pytest.mark.parametrize(
    "function", [risk_bound, holdout_bound, change_of_compression_bounds]
)
@pytest.mark.parametrize(
    ("args", "name"),
    [
        ((-1, 5, 0.1), "k="),
        ((6, 5, 0.1), "k="),
        ((1.5, 5, 0.1), "k="),
        ((0, 0, 0.1), "n="),
        ((1, 5, 0), "delta="),
        ((1, 5, 95), "delta="),
        ((1, 5, float("nan")), "delta="),
    ],
)
def test_bad_arguments(function, args, name):
    with pytest.raises(ValueError, match=name):
        function(*args)


def test_the_focused_bound_needs_more_than_k_and_n():
    with pytest.raises(ValueError, match="one-sided"):
        risk_bound(1, 5, 0.1, bound="focused")


def test_the_users_mpmath_precision_is_neither_used_nor_changed():
    with mpmath.workdps(3):
        assert risk_bound(46, 501, 0.05) == pytest.approx(0.1386, abs=1e-3)
        assert mpmath.mp.dps == 3
