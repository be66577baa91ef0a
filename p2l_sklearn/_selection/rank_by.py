"""Ranking a search's candidates by one claim of a report."""

import inspect
from collections.abc import Mapping
from typing import Any

from p2l_sklearn._fitted.state import P2LEstimator
from p2l_sklearn._reports.build import certified_report
from p2l_sklearn._reports.claim import are_one_claim
from p2l_sklearn._reports.evaluation import Output
from p2l_sklearn._reports.metrics.base import METRICS
from p2l_sklearn._reports.names import as_list
from p2l_sklearn._reports.report import Report


def check_rank_by(rank_by: Any) -> None:
    """Refuse, before any fit, what can't be the arguments of a report."""
    if rank_by is None:
        return
    parameters = inspect.signature(certified_report).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    known.remove("predict")  # One function can't stand for every candidate.
    if not isinstance(rank_by, Mapping) or rank_by.keys() - set(known):
        raise ValueError(
            f"rank_by={rank_by!r} is not valid. Use None, or a dict of arguments of "
            f"certified_report, among {known}."
        )
    if len(as_list(rank_by.get("metrics") or [])) != 1 or rank_by.get("by") is not None:
        raise ValueError(
            "rank_by must give one claim, so it needs just one metric, and no by. "
            "For example: {'metrics': ['f1'], 'labels': ['sick']}."
        )


def reads_loss(rank_by: Mapping[str, Any] | None) -> bool:
    """Tell whether the claim is about the fit's loss, which the grid can't vary."""
    names = [] if rank_by is None else as_list(rank_by["metrics"])
    kinds = [METRICS.get(name) for name in names if isinstance(name, str)]
    return any(kind and kind.reads is Output.LOSSES for kind in kinds)


def ranking_report(
    model: P2LEstimator, X: Any, y: Any, rank_by: Mapping[str, Any]
) -> Report:
    """Report on a candidate. Its certificate counts the others, so this is at δ/G."""
    report = certified_report(model, X, y, **rank_by)
    if not are_one_claim(report.claims):
        raise ValueError(
            f"rank_by gives {len(report.claims)} claims, and a search needs one. Name "
            "one class in labels, or one value in quantiles."
        )
    return report


def report_rank(report: Report) -> tuple[float, ...]:
    """Return a key that is smallest for the best bound."""
    claim = report.claims[0]
    return (-claim.bound if claim.side == "lower" else claim.bound,)
