"""The certificate: a frozen record from which the guarantee is computed."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self, get_type_hints

from p2l_sklearn._core import focused, wording
from p2l_sklearn._core.bounds import holdout_bound, risk_bound, share_of, target_size

FORMAT_VERSION = 1
_FIGURES = ("risk_bound", "miscoverage_bound")


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """What a fit certifies. It prints as a sentence, and as a card in notebooks.

    The two bounds are computed from the other fields and can't be set.

    Attributes
    ----------
    risk_bound : float
        Bounds the chance that a new row fails. 1.0 where that is not certified.
    miscoverage_bound : float or None
        Bounds the chance that the truth lies outside ``predict_interval`` or
        ``predict_set``. None if the model has neither.
    delta : float
        The bounds hold together with confidence ``1 - delta``.
    compression_size : int
        k, the number of picks.
    n_samples : int
        n, the number of certifying rows.
    n_candidates : int
        G, the number of fits that this one was chosen from. Each is charged δ/G.
    bound : {"two-sided", "one-sided", "focused", "binomial"}
        The bound used. It is ``"binomial"`` with a target.
    forecast : int or None
        The k that the pretraining rows forecast, for the focused bound.
    note : str or None
        Why the bound asked for was not used.
    failure : str
        What counts as failure, in words.
    stop_reason : {"few_failures", "max_rounds", "refit_budget", "too_few_rows"}
        Why the refits stopped.
    target_risk : float or None
        The risk that was asked for.
    last_pick_passes : bool or None
        With a target: whether the K-th pick passed, which certifies the risk.
    region : {"interval", "set"} or None
        What ``miscoverage_bound`` is about.
    region_threshold : float or None
        The intervals' half-width, or the largest loss of a class in the sets.
        None where it is infinite.
    versions : dict
        The libraries that made the fit.

    Examples
    --------
    >>> from p2l_sklearn import Certificate
    >>> certificate = Certificate(
    ...     compression_size=46, n_samples=500, delta=0.05, bound="two-sided",
    ...     failure="is misclassified", stop_reason="few_failures",
    ... )
    >>> round(certificate.risk_bound, 3)
    0.139
    >>> Certificate.from_dict(certificate.to_dict()) == certificate
    True
    """

    risk_bound: float = field(init=False)
    miscoverage_bound: float | None = field(init=False)
    delta: float
    compression_size: int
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
    versions: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        self._check_fields()
        delta = share_of(self.delta, self.n_candidates)
        if self.bound == "focused" and (why := focused.obstacle(self.forecast, delta)):
            object.__setattr__(self, "bound", "one-sided")
            object.__setattr__(self, "note", f"The one-sided bound is used: {why}.")
        figure = self._figure(delta)
        covered = figure if self.region_threshold is not None else 1.0
        risk = 1.0 if self.last_pick_passes is False else figure
        object.__setattr__(self, "risk_bound", risk)
        object.__setattr__(self, "miscoverage_bound", covered if self.region else None)

    def __str__(self) -> str:
        return wording.as_text(self)

    def _repr_html_(self) -> str:
        return wording.as_html(self)

    def to_dict(self) -> dict[str, Any]:
        """Return a record that ``json.dumps`` writes as strict JSON."""
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Read a record made by :meth:`to_dict`, and recompute its bounds.

        Raises
        ------
        ValueError
            If the record has an unknown format version, lacks a field, or
            disagrees with itself.
        """
        _check_record(record, cls)
        given = {f.name: record[f.name] for f in fields(cls) if f.init}
        certificate = cls(**given)
        for name in (*_FIGURES, "bound"):
            if not _agree(record[name], getattr(certificate, name)):
                raise ValueError(
                    f"The record disagrees with itself: it has {name}="
                    f"{record[name]!r}, but its other fields give "
                    f"{getattr(certificate, name)!r}. Export it again from the model."
                )
        return certificate

    def _figure(self, delta: float) -> float:
        k, n = self.compression_size, self.n_samples
        if self.bound == "binomial":
            # The size fixed in advance, never the number of failures that turned up.
            return holdout_bound(k - 1, n, delta) if k else 1.0
        if self.bound == "focused" and self.forecast is not None:
            return focused.focused_bound(k, n, delta, self.forecast)
        return risk_bound(k, n, delta, bound=self.bound)

    def _check_fields(self) -> None:
        has_target = self.target_risk is not None
        _require(0 < self.delta < 1, "delta must lie between 0 and 1")
        _require(self.n_samples >= 1, "n_samples must be 1 or more")
        _require(self.n_candidates >= 1, "n_candidates must be 1 or more")
        _require(
            0 <= self.compression_size <= self.n_samples,
            "compression_size must lie between 0 and n_samples",
        )
        _require((self.forecast or 0) >= 0, "forecast can't be negative")
        _require(self.stop_reason in wording.STOP_REASONS, "stop_reason is unknown")
        _require(self.region in (None, "interval", "set"), "region is unknown")
        _require(
            math.isfinite(self.region_threshold or 0), "region_threshold must be finite"
        )
        _require(
            (self.bound == "binomial") == has_target,
            "the binomial bound goes with target_risk, and only with it",
        )
        _require(
            (self.last_pick_passes is not None) == has_target,
            "last_pick_passes goes with target_risk, and only with it",
        )
        if self.target_risk is not None:
            self._check_size(self.target_risk)
        else:
            _require(
                self.region != "set"
                and self.stop_reason in ("few_failures", "max_rounds"),
                "this region or stop_reason needs a target_risk",
            )
        if self.region == "interval" and self.region_threshold is not None:
            _require(
                self.region_threshold >= 0, "an interval's width can't be negative"
            )
            _require(
                has_target
                or self.failure.endswith(
                    f" {wording.rounded_up(self.region_threshold)}"
                ),
                "region_threshold is not the threshold that failure names",
            )

    def _check_size(self, target: float) -> None:
        _require(0 < target < 1, "target_risk must lie between 0 and 1")
        # A search may have fixed K at any level from delta / G up to delta.
        least, most = (
            target_size(target, self.n_samples, share_of(self.delta, candidates))
            for candidates in (self.n_candidates, 1)
        )
        _require(
            least <= self.compression_size <= most,
            "compression_size is not the size that target_risk fixes",
        )


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise ValueError(f"This is not a valid certificate: {rule}.")


def _check_record(record: object, cls: type) -> None:
    if not isinstance(record, Mapping):
        raise ValueError(
            f"The record is a {type(record).__name__}, not a dict. "
            "Pass the result of json.loads."
        )
    if "format_version" in record and record["format_version"] != FORMAT_VERSION:
        raise ValueError(
            f"The record has the unknown format_version {record['format_version']!r}; "
            f"this release reads version {FORMAT_VERSION}. Upgrade p2l_sklearn."
        )
    types = {**get_type_hints(cls), "versions": dict, "format_version": int}
    if missing := sorted(types.keys() - record.keys()):
        raise ValueError(f"The record lacks the fields {missing}. Export it again.")
    for name, kind in types.items():
        value = record[name]
        # Some JSON writers store 1.0 as 1.
        as_float = float(value) if type(value) is int else value
        _require(
            isinstance(value, kind) or isinstance(as_float, kind),
            f"{name}={value!r} has the wrong type",
        )


def _agree(stored: Any, computed: Any) -> bool:
    if isinstance(computed, float) and stored is not None:
        return math.isclose(stored, computed, rel_tol=1e-9)
    return bool(stored == computed)
