"""required_rows, against the chance of meeting the target at every size."""

import pytest
from scipy.stats import binom

from p2l_sklearn import required_rows
from p2l_sklearn.bounds import target_size


@pytest.mark.parametrize(
    ("target", "expected", "delta", "power"),
    [
        (0.1, 0.05, 0.05, 0.8),
        (0.1, 0.0, 0.05, 0.8),
        (0.1, 0.002, 0.05, 0.9),
        (0.3, 0.15, 0.001, 0.99),
        (0.5, 0.3, 0.25, 0.2),
    ],
)
def test_it_is_the_size_from_which_on_the_power_holds(target, expected, delta, power):
    n = required_rows(target, expected, delta=delta, power=power)
    before, *after = (
        binom.cdf(target_size(target, size, delta) - 1, size, expected)
        for size in range(n - 1, 2 * n + 50)
    )
    assert before < power <= min(after)


def test_a_narrow_gap_is_near_the_normal_approximation():
    spread = 1.645 * (0.1 * 0.9) ** 0.5 + 0.8416 * (0.099 * 0.901) ** 0.5
    assert required_rows(0.1, 0.099) == pytest.approx((spread / 0.001) ** 2, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((10, 5), {}, "target_risk=10"),
        ((0.1, 0.1), {}, "below target_risk"),
        ((0.1, -0.1), {}, "at least 0"),
        ((0.1, 0.05), {"power": 80}, "power=80"),
        ((0.1, 0.05), {"delta": "5%"}, "delta='5%'"),
        ((0.1, 0.09999999), {}, "so close"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        required_rows(*arguments, **options)
