"""Checks that refuse a certificate whose fields no fit could have produced."""

import math

from p2l_sklearn._record.bounds import share_of, target_size
from p2l_sklearn._record.record import (
    BOUNDS,
    BUDGET_TABLES,
    REGIONS,
    STOP_REASONS,
    Record,
)


def require(condition: bool, rule: str) -> None:
    """Raise unless the rule holds."""
    if not condition:
        raise ValueError(f"This is not a valid certificate: {rule}.")


def check(record: Record) -> None:
    """Raise an error that names the first rule that the record breaks."""
    n, threshold = record.n_samples, record.region_threshold or 0
    has_target = record.target_risk is not None
    require(0 < record.delta < 1, "delta must lie between 0 and 1")
    require(n >= 1, "n_samples must be 1 or more")
    require(record.n_candidates >= 1, "n_candidates must be 1 or more")
    require(
        0 <= record.compression_size <= n,
        "compression_size must lie between 0 and n_samples",
    )
    require((record.forecast or 0) >= 0, "forecast can't be negative")
    require(record.bound in BOUNDS, "bound is unknown")
    require(record.budget_table in BUDGET_TABLES, "budget_table is unknown")
    require(record.stop_reason in STOP_REASONS, "stop_reason is unknown")
    require(record.region in (None, *REGIONS), "region is unknown")
    require(math.isfinite(threshold), "region_threshold must be finite")
    require(
        record.region != "interval" or threshold >= 0,
        "an interval's half-width can't be negative",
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
    if record.n_trained is not None:
        _check_trained(record, record.n_trained)
    if record.target_risk is not None:
        _check_size(record, record.target_risk)
    else:
        require(
            record.region != "set" and record.stop_reason != "too_few_rows",
            "this region or stop_reason needs a target_risk",
        )


def _check_trained(record: Record, n_trained: int) -> None:
    require(
        0 <= n_trained <= record.n_samples, "n_trained must lie between 0 and n_samples"
    )
    require(
        record.pick_budget is None or n_trained <= record.pick_budget,
        "n_trained can't exceed pick_budget",
    )
    require(
        record.target_risk is None or n_trained < max(record.compression_size, 1),
        "n_trained must be below compression_size with a target_risk, whose last "
        "pick is never trained on",
    )


def _check_size(record: Record, target: float) -> None:
    require(0 < target < 1, "target_risk must lie between 0 and 1")
    # The target fixes the number of picks, given the confidence. A candidate in a
    # search may have been fitted at any level from delta / n_candidates up to delta.
    least, most = (
        target_size(target, record.n_samples, share_of(record.delta, candidates))
        for candidates in (record.n_candidates, 1)
    )
    require(
        least <= record.compression_size <= most,
        "compression_size is not the size that target_risk fixes",
    )
