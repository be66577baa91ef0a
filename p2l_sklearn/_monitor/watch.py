"""One bound, and all that the rows so far have shown of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from p2l_sklearn._monitor.claims import Bound
from p2l_sklearn._monitor.totals import extended, no_totals
from p2l_sklearn._monitor.wealth import Wealth
from p2l_sklearn.bounds import Floats


@dataclass(frozen=True, eq=False)
class Watch:
    """It is frozen, so a batch that raises can leave nothing half done."""

    bound: Bound
    wealth: Wealth = field(default_factory=Wealth)
    totals: Floats = field(default_factory=no_totals)

    @property
    def alarm_row(self) -> int | None:
        """The position of the row that showed the bound false, if one has."""
        return self.wealth.n_rows - 1 if self.wealth.has_won else None

    @property
    def running(self) -> Floats:
        """The metric on all rows up to each checkpoint. NaN before any has counted."""
        with np.errstate(invalid="ignore"):
            shares = self.totals[:, 0] / self.totals.sum(axis=1)
        return np.array([self.bound.metric.from_share(share) for share in shares])

    def after(self, n_rows: int, bad: Floats, good: Floats, goal: float) -> Self:
        """Take the parts of the rows that follow the first ``n_rows``."""
        share = self.bound.metric.to_share(self.bound.value)
        wealth = self.wealth.after(n_rows, bad, good, share, goal)
        totals = extended(self.totals, n_rows, bad, good)
        return replace(self, wealth=wealth, totals=totals)

    def state(self) -> dict[str, Any]:
        """Return what the rows have shown, as JSON can hold it."""
        wealth = self.wealth._asdict() | {"in_play": list(self.wealth.in_play)}
        return wealth | {"title": self.bound.title, "totals": self.totals.tolist()}

    def with_state(self, state: Mapping[str, Any]) -> Self:
        """Undo :meth:`state`."""
        if state["title"] != self.bound.title:
            raise ValueError(
                f"The record watches the {state['title']}, where this model's monitor "
                f"watches the {self.bound.title}. Pass the model that it was made for."
            )
        in_play = tuple(map(float, state["in_play"]))
        wealth = Wealth(in_play, state["n_rows"], state["has_won"])
        return replace(self, wealth=wealth, totals=np.array(state["totals"], float))
