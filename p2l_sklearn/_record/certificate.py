"""The public ``Certificate``. Its checks, bounds, text and JSON each have a module."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from p2l_sklearn._record import consistency, formats, wording
from p2l_sklearn._record.figures import figures
from p2l_sklearn._record.record import Record


@dataclass(frozen=True, kw_only=True)
class Certificate(Record):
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
        k, the number of picks: the certifying rows that the bound counts.
    n_trained : int or None
        How many of the picks the model was trained on. The others merely failed,
        or with a target, are those that the final model ranks worst. None where
        that was not recorded. A value above ``compression_size`` is cut to it.
    n_samples : int
        n, the number of certifying rows: of groups with ``groups``, and of that
        class's rows with ``target_class``.
    n_candidates : int
        G, the number of fits that this one was chosen from. Each is charged δ/G.
    bound : {"two-sided", "one-sided", "focused", "budget", "binomial"}
        The bound used. It is ``"binomial"`` with a target.
    forecast : int or None
        The k that the pretraining rows forecast, for the focused bound.
    note : str or None
        Why the bound asked for was not used.
    failure : str
        What counts as failure, in words.
    stop_reason : str
        Why the refits stopped: ``"few_failures"``, ``"max_rounds"``,
        ``"refit_budget"``, ``"noisy"`` or ``"too_few_rows"``.
    target_risk : float or None
        The risk that was asked for.
    last_pick_passes : bool or None
        With a target: whether the K-th pick passed, which certifies the risk.
    region : {"interval", "adaptive_interval", "set"} or None
        What ``miscoverage_bound`` is about.
    region_threshold : float or None
        The largest loss within a region: for a plain interval, its half-width.
        None where it is infinite.
    pick_budget : int or None
        B, the number of picks that were set aside for refits in advance.
    budget_table : {"budget", "grid-budget"}
        How the budget bound's level is computed. Fits use ``"budget"``.
        ``"grid-budget"`` marks a budget bound that release 0.2.0 stored, which
        keeps the figure that it had.
    target_class : label or None
        The class whose rows ``risk_bound`` is about.
    unit : {"row", "group"}
        What was drawn independently, and what k and n count.
    caveats : tuple of str
        What the fit could not check, and the certificate depends on.
    fingerprint : str or None
        A digest of X and y, in their order.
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

    def __post_init__(self) -> None:
        vars(self).update(caveats=tuple(self.caveats))
        consistency.check(self)
        vars(self).update(figures(self))
        # So that ``replace`` can read the table at a smaller compression size.
        if self.n_trained is not None and self.n_trained > self.compression_size:
            vars(self).update(n_trained=self.compression_size)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(formats.with_budget_table(state))

    def __str__(self) -> str:
        return wording.as_text(self)

    def _repr_html_(self) -> str:
        return wording.as_html(self)

    def to_dict(self) -> dict[str, Any]:
        """Return a record that ``json.dumps`` writes as strict JSON."""
        return formats.write(self)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Read a record made by :meth:`to_dict`, and recompute its bounds.

        Raises
        ------
        ValueError
            If the record has an unknown format version, lacks a field, counts
            more than 10⁹ rows or candidates, or disagrees with itself.
        """
        return formats.read(record, cls)
