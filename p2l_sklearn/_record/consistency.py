"""Refusing a record whose facts no fit can give."""

import math

from p2l_sklearn._record.bounds import share_of, target_size
from p2l_sklearn._record.record import REGIONS, STOP_REASONS, Record
from p2l_sklearn._record.tables import TABLES


def require(condition: bool, rule: str) -> None:
    """Raise unless the rule holds."""
    if not condition:
        raise ValueError(f"This is not a valid certificate: {rule}.")


def check(record: Record) -> None:
    """Raise an error that names the first rule that the record breaks."""
    n, reach = record.n_samples, record.region_threshold or 0
    has_target = record.target_risk is not None
    require(0 < record.delta < 1, "delta must lie between 0 and 1")
    require(n >= 1, "n_samples must be 1 or more")
    require(record.n_candidates >= 1, "n_candidates must be 1 or more")
    require(
        0 <= record.compression_size <= n,
        "compression_size must lie between 0 and n_samples",
    )
    require((record.forecast or 0) >= 0, "forecast can't be negative")
    require(record.bound in TABLES, "bound is unknown")
    require(record.stop_reason in STOP_REASONS, "stop_reason is unknown")
    require(record.region in (None, *REGIONS), "region is unknown")
    require(math.isfinite(reach), "region_threshold must be finite")
    require(
        record.region != "interval" or reach >= 0,
        "an interval's width can't be negative",
    )
    require(
        (record.bound == "binomial") == has_target,
        "the binomial bound goes with target_risk, and only with it",
    )
    require(
        (record.last_pick_passes is not None) == has_target,
        "last_pick_passes goes with target_risk, and only with it",
    )
    require(record.unit in ("row", "group"), "unit is unknown")
    require(all(isinstance(text, str) for text in record.caveats), "caveats are texts")
    require(
        record.bound != "budget" or record.pick_budget is not None,
        "the budget bound needs a pick_budget",
    )
    require(
        0 <= (record.pick_budget or 0) <= min(record.compression_size, n - 1),
        "pick_budget must lie between 0 and compression_size, and below n_samples",
    )
    require(has_target or record.target_class is None, "target_class needs a target")
    if record.target_risk is not None:
        _check_size(record, record.target_risk)
    else:
        require(
            record.region != "set" and record.stop_reason != "too_few_rows",
            "this region or stop_reason needs a target_risk",
        )


def _check_size(record: Record, target: float) -> None:
    require(0 < target < 1, "target_risk must lie between 0 and 1")
    # A search may have fixed K at any level from delta / G up to delta.
    least, most = (
        target_size(target, record.n_samples, share_of(record.delta, candidates))
        for candidates in (record.n_candidates, 1)
    )
    require(
        least <= record.compression_size <= most,
        "compression_size is not the size that target_risk fixes",
    )
