"""From the arguments of ``certified_report`` to its list of metrics and subgroups.

That list fixes each claim's share of δ. So it comes from the user and the pretraining
rows, and the certifying rows can only make it raise.
"""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from p2l_sklearn._loop.split import Positions
from p2l_sklearn.report.evaluation import Output
from p2l_sklearn.report.metrics.base import METRICS, Metric, Request
from p2l_sklearn.report.metrics.own_function import OwnFunction
from p2l_sklearn.report.names import a_few, as_list, plain
from p2l_sklearn.report.observed import Observed
from p2l_sklearn.report.subgroups import read_subgroups

_DEFAULTS = (
    *("risk", "recall", "precision", "balanced_accuracy"),
    *("abstention", "selective_risk"),
)
# Giving one of these arguments adds its metric to the default ones.
_ADDED_BY = {
    "quantiles": "loss_quantile",
    "max_loss": "mean_loss",
    "costs": "cost",
    "bins": "calibration",
    "baseline": "win_rate",
}


def choose_metrics(
    metrics: Any, arguments: Mapping[str, Any], rows: Observed
) -> list[Metric]:
    """Return one metric for each claim, given the arguments that are not None."""
    wanted = _defaults(arguments, rows) if metrics is None else _checked(metrics, rows)
    kinds = [OwnFunction if callable(item) else METRICS[item] for item in wanted]
    _check_all_used(arguments, kinds)
    seen: tuple[Any, ...] = ()
    labels = seen
    if any("labels" in kind.arguments for kind in kinds):
        seen = rows.known_classes
        labels = _labels(arguments.get("labels"), seen, rows)
    if metrics is None and (len(labels) < 2 or not set(seen) <= set(labels)):
        # Unasked, a balanced accuracy must cover every class.
        wanted = [name for name in wanted if name != "balanced_accuracy"]
    prevalence = checked_prevalence(arguments.get("prevalence"), rows) or {}
    if "prevalence" in arguments and (lacking := set(labels) - prevalence.keys()):
        raise ValueError(
            f"prevalence must give every class a share, and lacks {a_few(lacking)}."
        )
    classes = tuple(dict.fromkeys([*seen, *labels, *prevalence]))
    target, has_one_class = (
        rows.influence.target_class,
        Output.ONE_CLASS in rows.outputs,
    )
    request = Request(arguments, labels, classes, target, rows.failure, has_one_class)
    chosen: list[Metric] = []
    for item in wanted:
        if callable(item):
            chosen.append(OwnFunction.of(item, request))
        else:
            chosen += METRICS[item].requested(request)
    _check_names(chosen, rows)
    if "baseline" in arguments and rows.were_seen_by(arguments["baseline"]):
        raise ValueError(
            "No claim holds: baseline was fitted with some of the certifying rows. Fit "
            "it on other data, or on the rows of the model's pretrain_set_ alone."
        )
    return chosen


def choose_subgroups(
    by: Any, given: Any, rows: Observed
) -> tuple[dict[Any, Positions], tuple[Any, ...]]:
    """Return each subgroup's places among the certifying rows, and those left out.

    The subgroup None stands for all rows.
    """
    everyone: dict[Any, Positions] = {None: np.arange(len(rows.y))}
    if by is None:
        if given is not None:
            raise ValueError("subgroups lists values of by. Pass by as well.")
        return everyone, ()
    subgroups = read_subgroups(by, len(rows.all_y))
    if given is None:
        names = _from_pretraining("subgroups", subgroups.among(rows.pretraining_rows))
    else:
        names = subgroups.chosen(given)
    members = everyone | subgroups.members(names, rows.rows)
    return members, tuple(name for name in subgroups.names if name not in members)


def checked_prevalence(given: Any, rows: Observed) -> dict[Any, float] | None:
    """Return each class's share where the model will be used, if they are given."""
    if given is None:
        return None
    if Output.ONE_CLASS not in rows.outputs:
        raise ValueError(
            f"prevalence gives classes their shares, so needs {Output.ONE_CLASS.value}."
        )
    pairs = list(given.items()) if hasattr(given, "items") else []
    are_shares = all(isinstance(s, Real) and float(s) >= 0 for _, s in pairs)
    shares = {plain(label): float(share) for label, share in pairs if are_shares}
    if None in shares or not math.isclose(sum(shares.values()), 1, rel_tol=1e-6):
        raise ValueError(
            f"prevalence={given!r} must be a dict that gives every class a share, "
            "and the shares must add up to 1."
        )
    _check_some_occur("prevalence", list(shares), rows)
    return shares


def _defaults(arguments: Mapping[str, Any], rows: Observed) -> list[Any]:
    names = [*_DEFAULTS, *["loss_quantile"] * (Output.DECISIONS not in rows.outputs)]
    names = [name for name in names if not METRICS[name].missing_from(rows.outputs)]
    names += [name for argument, name in _ADDED_BY.items() if argument in arguments]
    return _checked(names, rows)


def _checked(metrics: Any, rows: Observed) -> list[Any]:
    wanted = as_list(metrics)
    if not wanted or not all(
        callable(item) or (isinstance(item, str) and item in METRICS) for item in wanted
    ):
        raise ValueError(
            f"metrics={metrics!r} is not valid. Use some of {sorted(METRICS)}, or "
            "functions of (estimator, X, y)."
        )
    for item in wanted:
        kind = OwnFunction if callable(item) else METRICS[item]
        if needed := kind.missing_from(rows.outputs):
            name = getattr(item, "__name__", item)
            why = (
                "" if rows.is_own_rule else " With predict=, only decisions are known."
            )
            raise ValueError(f"The metric {name!r} needs {needed.value}.{why}")
    return [item for at, item in enumerate(wanted) if item not in wanted[:at]]


def _check_all_used(arguments: Mapping[str, Any], kinds: list[type[Metric]]) -> None:
    for argument in arguments:
        if not any(argument in kind.arguments for kind in kinds):
            users = [
                name for name, kind in METRICS.items() if argument in kind.arguments
            ]
            raise ValueError(
                f"{argument} is for the metrics {sorted(users)}, and none of them is "
                f"asked for. Add one to metrics, or leave {argument} out."
            )


def _check_names(metrics: list[Metric], rows: Observed) -> None:
    functions = [metric.name for metric in metrics if isinstance(metric, OwnFunction)]
    if len(set(functions)) < len(functions):
        raise ValueError(
            f"Two functions in metrics have one name, among {functions}. Give each "
            "its own __name__."
        )
    classes = dict.fromkeys(map(plain, rows.classes))
    for metric in metrics:
        metric.check_classes(classes)


def _labels(given: Any, seen: tuple[Any, ...], rows: Observed) -> tuple[Any, ...]:
    if given is None:
        return tuple(_from_pretraining("labels", list(seen)))
    labels = list(dict.fromkeys(map(plain, as_list(given))))
    if any(label is None or isinstance(label, tuple) for label in labels):
        raise ValueError(
            f"labels=[{a_few(labels)}] is not valid. Use a list of classes."
        )
    _check_some_occur("labels", labels, rows)
    return tuple(labels)


def _check_some_occur(name: str, labels: list[Any], rows: Observed) -> None:
    """Refuse a list in other terms than y's. A single rare class may well be absent."""
    classes = dict.fromkeys(map(plain, rows.classes))
    if classes.keys().isdisjoint(labels):
        raise ValueError(
            f"None of {name}=[{a_few(labels)}] occurs. The rows have {a_few(classes)}."
        )


def _from_pretraining(name: str, found: list[Any]) -> list[Any]:
    if not found:
        raise ValueError(
            f"There are no pretraining rows to take {name} from. Pass {name}."
        )
    return found
