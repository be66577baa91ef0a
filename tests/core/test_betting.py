"""The betting bound, against its equation at high precision and its exact level."""

import mpmath
import numpy as np
import pytest
from scipy.stats import binom

from p2l_sklearn.report.claim import betting_bound


def wealth(share, outcomes):
    odds = mpmath.mpf(share) / (1 - mpmath.mpf(share))
    stakes = [mpmath.sin(mpmath.pi * (2 * i + 1) / 400) ** 2 for i in range(100)]
    return sum(
        mpmath.fprod((1 + stake * (odds * g - b)) ** count for b, g, count in outcomes)
        for stake in stakes
    ) / len(stakes)


@pytest.mark.parametrize(
    "outcomes",
    [
        ((0, 1, 3),),
        ((1, 0, 46), (0, 1, 454)),
        ((0.1, 0, 7), (0.1, 0.9, 30), (0.5, 0.5, 2.5), (0, 1, 200)),
        ((1, 0, 10**7), (0, 1, 9 * 10**8)),
    ],
)
def test_the_wealth_crosses_one_over_delta_just_below_the_bound(outcomes):
    bound = betting_bound(outcomes, 0.05)
    with mpmath.workdps(40):
        assert wealth(bound - 1e-9, outcomes) < 20 <= wealth(bound, outcomes)


@pytest.mark.parametrize("outcomes", [(), ((1, 0, 50),), ((0, 0, 50),)])
def test_with_no_good_row_it_says_nothing(outcomes):
    assert betting_bound(outcomes, 0.05) == 1


def test_on_a_test_set_it_is_wrong_less_often_than_delta():
    counts = np.arange(61)
    bounds = np.array([betting_bound(((1, 0, k), (0, 1, 60 - k)), 0.1) for k in counts])
    wrong = [binom.pmf(counts, 60, p)[bounds < p].sum() for p in bounds[:-1] + 1e-9]
    assert 0.01 < max(wrong) < 0.1
