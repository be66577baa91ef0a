"""Computing a certificate's bounds from its counts and settings."""

from typing import Any

from p2l_sklearn._record import focused
from p2l_sklearn._record.bounds import share_of
from p2l_sklearn._record.record import Record
from p2l_sklearn._record.tables import TABLES


def figures(record: Record) -> dict[str, Any]:
    """Return the fields that follow from the others."""
    delta = share_of(record.delta, record.n_candidates)
    bound, note = record.bound, record.note
    if bound == "focused" and (why := focused.obstacle(record.forecast, delta)):
        bound, note = "one-sided", f"The one-sided bound is used: {why}."
    figure = _entry(record, bound, delta)
    # A region with no finite threshold is given no bound.
    covered = 1.0 if record.region_threshold is None else figure
    return {
        "bound": bound,
        "note": note,
        "risk_bound": 1.0 if record.last_pick_passes is False else figure,
        "miscoverage_bound": covered if record.region else None,
    }


def _entry(record: Record, table: str, delta: float) -> float:
    k = record.compression_size
    if record.target_risk is not None:
        # The guarantee needs the number of picks that the target fixed in advance.
        # The number of failures that turned up would give a false bound.
        if k == 0:
            return 1.0
        k -= 1
    setting = record.forecast if table == "focused" else record.pick_budget
    table = record.budget_table if table == "budget" else table
    return TABLES[table](k, record.n_samples, delta, setting)
