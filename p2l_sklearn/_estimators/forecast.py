"""Forecasting k from the pretraining rows alone, for the focused bound."""

from p2l_sklearn._errors import NEVER_ABSORBED
from p2l_sklearn._estimators.plan import Plan

_FEWEST_ROWS = 20


def forecast_size(plan: Plan) -> int | None:
    """Rehearse the fit inside the pretraining rows, and scale its k up to n."""
    rows = plan.table.pretraining
    if len(rows) < _FEWEST_ROWS:
        return None
    first, second = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    try:
        _, outcome = plan.on(first, second).run()
    except NEVER_ABSORBED:
        raise
    except Exception:  # Half of the list may be too short for the base.
        return None
    share = sum(len(entry.picks) for entry in outcome.history) / len(second)
    return round(share * len(plan.table.certifying))
