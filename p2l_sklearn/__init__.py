"""Pick-to-Learn for scikit-learn: a bound on a model's error, without a test set."""

from p2l_sklearn._core.bounds import (
    change_of_compression_bounds,
    holdout_bound,
    risk_bound,
)
