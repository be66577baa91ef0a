"""Forecasts of a fit, made inside its pretraining rows. No bound relies on one."""

from collections.abc import Callable

from p2l_sklearn._engine.goals import CountFailures
from p2l_sklearn._engine.loop import Trainee, run
from p2l_sklearn._engine.schedule import Called, Schedule
from p2l_sklearn._engine.split import Split
from p2l_sklearn._errors import NEVER_ABSORBED

Pretrain = Callable[[Split], Trainee]

_FEWEST_ROWS = 20
_FOLDS = 3
_SHRINKAGE = 0.93  # The fit trains on more rows than a rehearsal, and picks fewer.


def forecast_size(split: Split, pretrain: Pretrain, schedule: Schedule) -> int | None:
    """Rehearse the fit with each fold certifying in turn, and scale its k up to n."""
    if len(split.pretraining) < _FEWEST_ROWS:
        return None
    # Together, the folds take about as many rounds as the fit itself.
    hurried = Called(
        function=lambda n_picks: schedule.size(_FOLDS * n_picks),
        max_rounds=schedule.max_rounds and schedule.max_rounds // _FOLDS,
    )
    goal, picks = CountFailures("one-sided"), 0
    for fold in split.folds(_FOLDS):
        try:
            picks += len(run(pretrain(fold), fold.certifying, goal, hurried).picks)
        except NEVER_ABSORBED:
            raise
        except Exception:  # The shorter list may be too short for the base.
            return None
    return round(_SHRINKAGE * picks / len(split.pretraining) * split.n)
