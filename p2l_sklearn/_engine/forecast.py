"""Forecasts of a fit, made inside its pretraining rows. No bound relies on one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from p2l_sklearn._engine.goals import CountFailures
from p2l_sklearn._engine.loop import Trainee, run
from p2l_sklearn._engine.schedule import Called, Schedule
from p2l_sklearn._engine.split import Split
from p2l_sklearn._errors import Attempt

Pretrain = Callable[[Split], Trainee]

_FEWEST_ROWS = 20
_FOLDS = 3
_SAMPLE = 1000
_MOST_ROWS = 5000
_SHRINKAGE = 0.93  # The fit trains on more rows than a trial run, and picks fewer.


def forecast_size(split: Split, pretrain: Pretrain, schedule: Schedule) -> int | None:
    """Run the loop with each fold certifying in turn, and scale its k up to n."""
    count = len(split.pretraining_units)
    if count < _FEWEST_ROWS:
        return None
    # Together, the folds take about as many rounds as the fit itself.
    most = schedule.most_picks
    faster = Called(
        function=lambda n_picks: schedule.size(_FOLDS * n_picks),
        max_rounds=schedule.max_rounds and schedule.max_rounds // _FOLDS,
        most_picks=most and round(most * count / _FOLDS / split.n),
    )

    def size(fold: Split) -> int:
        goal = CountFailures("one-sided")
        return len(run(pretrain(fold), fold.certifying, goal, faster).picks)

    picks = _unless_it_raises(lambda: sum(map(size, split.folds(_FOLDS))))
    return None if picks is None else round(_SHRINKAGE * picks / count * split.n)


def forecast_share_failed(split: Split, pretrain: Pretrain) -> float | None:
    """Forecast the pretrained model's risk from one split, of a bounded size."""
    units = split.pretraining_units[:_MOST_ROWS]
    if len(units) < _FEWEST_ROWS:
        return None
    inner = replace(split, pretraining_units=units).inner(
        np.arange(round(0.3 * len(units)))
    )
    failed = _unless_it_raises(
        lambda: pretrain(inner).losses(inner.certifying, all_losses=False).n_failing
    )
    return None if failed is None else failed / inner.n


def share_of_own_rows_failed(split: Split, pretrained: Trainee) -> float:
    """Return how often the pretrained model fails a sample of the pretraining rows."""
    sample = split.pretraining_units[:_SAMPLE]
    if len(sample) < _FEWEST_ROWS:
        return 0.0
    return pretrained.n_failing(sample) / len(sample)


def _unless_it_raises(count: Callable[[], int]) -> int | None:
    with Attempt():  # A part of the pretraining rows may be too few for the base.
        return count()
    return None
