"""Writing down what a finished fit certifies."""

import math
import platform
from collections.abc import Callable
from functools import cache
from importlib import import_module

from p2l_sklearn._core.certificate import Certificate
from p2l_sklearn._core.loop import Outcome, Round
from p2l_sklearn._core.wording import rounded_up
from p2l_sklearn._data.losses import Loss
from p2l_sklearn._estimators.plan import Plan


class Abandoned(Exception):
    """A search's candidate has made too many picks to win."""


def certify(
    plan: Plan,
    delta: float,
    bound: str,
    forecast: int | None,
    n_candidates: int,
    outcome: Outcome,
    slack: float = 0.0,
) -> tuple[Certificate, float | None]:
    """Return the certificate, and the threshold in force."""
    loss, has_target = plan.recipe.loss, plan.target is not None
    last_loss = outcome.history[-1].losses[-1] + slack if plan.rules.size else math.inf
    threshold = last_loss if plan.seeks_threshold else loss.threshold
    passes = (
        last_loss < math.inf if plan.seeks_threshold else not outcome.last_pick_fails
    )
    region, reach = _region(loss, has_target), last_loss if has_target else threshold
    if passes and not loss.classifies:
        reach = min(reach, threshold)  # Rounding up may have taken it past.
    certificate = Certificate(
        delta=float(delta),
        compression_size=sum(len(entry.picks) for entry in outcome.history),
        n_samples=len(plan.table.certifying),
        n_candidates=n_candidates,
        bound="binomial" if has_target else bound,
        forecast=forecast,
        failure=_failure(loss, threshold),
        stop_reason=outcome.stop_reason,
        target_risk=plan.target,
        last_pick_passes=passes if has_target else None,
        region=region,
        region_threshold=reach if region and reach < math.inf else None,
        versions=dict(_versions()),
    )
    return certificate, None if loss.classifies and threshold == math.inf else threshold


def abandon_above(
    to_beat: float | None,
    issue: Callable[[Outcome], tuple[Certificate, float | None]],
    show: Callable[[Round], None],
) -> Callable[[Round], None]:
    """Follow the rounds, and give up once the picks so far rule out a win."""
    history: list[Round] = []

    def follow(entry: Round) -> None:
        show(entry)
        history.append(entry)
        if to_beat is not None and entry.refit is not None:
            best_case, _ = issue(
                Outcome(history, "few_failures", last_pick_fails=False)
            )
            if best_case.risk_bound > to_beat:
                raise Abandoned

    return follow


def _region(loss: Loss, has_target: bool) -> str | None:
    if loss.classifies:
        return "set" if has_target else None
    return "interval" if loss.is_built_in else None


def _failure(loss: Loss, threshold: float) -> str:
    article = "an" if loss.name.startswith("a") else "a"
    limit = rounded_up(threshold) if threshold < math.inf else "infinity"
    exceeds = f"has {article} {loss.name} above {limit}"
    if not loss.classifies:
        return exceeds
    return "is misclassified" + (f" or {exceeds}" if threshold < math.inf else "")


@cache
def _versions() -> dict[str, str]:
    modules = {"scikit-learn": "sklearn"}
    return {"python": platform.python_version()} | {
        name: import_module(modules.get(name, name)).__version__
        for name in ("p2l_sklearn", "scikit-learn", "numpy", "scipy", "mpmath")
    }
