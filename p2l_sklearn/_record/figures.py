"""From a record's facts to its bounds."""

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
        # K is the size fixed in advance, never the number of failures that turned up.
        if k == 0:
            return 1.0
        k -= 1
    setting = record.forecast if table == "focused" else record.pick_budget
    return TABLES[table](k, record.n_samples, delta, setting)
