"""Every table that turns a count of rows into a bound, for certificates and reports."""

from collections.abc import Callable
from typing import Any

from p2l_sklearn._record.bounds import holdout_bound, risk_bound
from p2l_sklearn._record.budget import budget_level
from p2l_sklearn._record.focused import focused_bound
from p2l_sklearn._record.grid_budget import grid_level

# Takes the count k, the number of rows n, delta, and the table's own setting: the
# focused bound's forecast, the pick budget or None. Returns a bound on the risk.
Table = Callable[[int, int, float, Any], float]

TABLES: dict[str, Table] = {
    "two-sided": lambda k, n, delta, _: risk_bound(k, n, delta),
    "one-sided": lambda k, n, delta, _: risk_bound(k, n, delta, bound="one-sided"),
    "focused": focused_bound,
    "budget": lambda k, n, delta, B: holdout_bound(k, n, budget_level(B, n, delta)),
    # Only for stored records, which keep the figures that they were written with.
    "grid-budget": lambda k, n, delta, B: holdout_bound(k, n, grid_level(B, n, delta)),
    "binomial": lambda k, n, delta, _: holdout_bound(k, n, delta),
}
