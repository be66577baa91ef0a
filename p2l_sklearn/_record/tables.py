"""Every table that turns a count of rows into a bound, for certificates and reports."""

from collections.abc import Callable
from typing import Any

from p2l_sklearn._record.bounds import holdout_bound, risk_bound
from p2l_sklearn._record.budget import budget_level
from p2l_sklearn._record.focused import focused_bound

# Takes k, n, delta and the table's own setting: a forecast, a budget or None.
Table = Callable[[int, int, float, Any], float]

TABLES: dict[str, Table] = {
    "two-sided": lambda k, n, delta, _: risk_bound(k, n, delta),
    "one-sided": lambda k, n, delta, _: risk_bound(k, n, delta, bound="one-sided"),
    "focused": focused_bound,
    "budget": lambda k, n, delta, B: holdout_bound(k, n, budget_level(B, n, delta)),
    "binomial": lambda k, n, delta, _: holdout_bound(k, n, delta),
}
