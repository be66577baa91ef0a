"""Forecasting k from the pretraining rows alone, for the focused bound."""

from dataclasses import replace

import numpy as np

from p2l_sklearn._core.loop import Rules
from p2l_sklearn._errors import NEVER_ABSORBED
from p2l_sklearn._estimators.plan import Plan

_FEWEST_ROWS = 20
_FOLDS = 3
_SHRINKAGE = 0.93  # The fit trains on more rows than a rehearsal, and picks fewer.


def forecast_size(plan: Plan) -> int | None:
    """Rehearse the fit inside the pretraining rows, and scale its k up to n.

    Each fold certifies in turn, while the others pretrain.
    """
    rows, rules = plan.table.pretraining, plan.rules
    if len(rows) < _FEWEST_ROWS:
        return None
    # Together, the folds take about as many rounds as the fit itself.
    hurried = Rules(
        lambda n_picks: rules.picks_per_round(_FOLDS * n_picks),
        rules.max_rounds and rules.max_rounds // _FOLDS,
    )
    rehearsal, picks = replace(plan, rules=hurried), 0
    for fold in np.array_split(np.arange(len(rows)), _FOLDS):
        try:
            _, outcome = rehearsal.on(np.delete(rows, fold), rows[fold]).run()
        except NEVER_ABSORBED:
            raise
        except Exception:  # The shorter list may be too short for the base.
            return None
        picks += sum(len(entry.picks) for entry in outcome.history)
    return round(_SHRINKAGE * picks / len(rows) * len(plan.table.certifying))
