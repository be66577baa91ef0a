"""The facts that a certificate states, with no calculation and no wording."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Record:
    """The fields of :class:`Certificate`, which documents them.

    A new field needs a plain default. Pickles and JSON records that lack the field
    take that value.
    """

    risk_bound: float = field(init=False)
    miscoverage_bound: float | None = field(init=False)
    delta: float
    compression_size: int
    n_trained: int | None = None
    n_samples: int
    n_candidates: int = 1
    bound: str
    forecast: int | None = None
    note: str | None = None
    failure: str
    stop_reason: str
    target_risk: float | None = None
    last_pick_passes: bool | None = None
    region: str | None = None
    region_threshold: float | None = None
    pick_budget: int | None = None
    budget_table: str = field(default="budget", repr=False)
    target_class: str | int | float | bool | None = None
    unit: str = "row"
    caveats: tuple[str, ...] = ()
    fingerprint: str | None = field(default=None, repr=False)
    versions: dict[str, str] = field(default_factory=dict, compare=False, repr=False)


# The values of ``bound``, and of ``budget_table``. Each is a key of ``tables.TABLES``.
BOUNDS = ("two-sided", "one-sided", "focused", "budget", "binomial")
BUDGET_TABLES = ("budget", "grid-budget")
STOP_REASONS = {
    "few_failures": "too few rows failed to fill a round",
    "max_rounds": "max_rounds was spent",
    "refit_budget": "the picks set aside for refits were spent",
    "noisy": "so many rows are hard that more refits would add errors",
    "too_few_rows": "there are too few certifying rows for the target",
}
# Each kind of region, and the method that returns it.
REGIONS = {
    "set": "predict_set",
    "interval": "predict_interval",
    "adaptive_interval": "predict_interval",
}
