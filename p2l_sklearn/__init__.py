"""Pick-to-Learn for scikit-learn: a bound on a model's error, without a test set."""

from p2l_sklearn._core.bounds import (
    change_of_compression_bounds,
    holdout_bound,
    risk_bound,
)
from p2l_sklearn._core.certificate import Certificate
from p2l_sklearn._core.loop import Round
from p2l_sklearn._errors import CertificateWarning
from p2l_sklearn._estimators.classifier import P2LClassifier
from p2l_sklearn._estimators.regressor import P2LRegressor

__version__ = "0.1.0"
