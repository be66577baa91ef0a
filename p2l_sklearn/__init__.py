"""Pick-to-Learn for scikit-learn: a bound on a model's error, without a test set."""

from p2l_sklearn._audit import ReplayResult, replay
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
from p2l_sklearn._plots.bound import BoundDisplay
from p2l_sklearn._plots.history import HistoryDisplay
from p2l_sklearn._plots.picks import PicksDisplay
from p2l_sklearn._selection.search import P2LSearch
from p2l_sklearn._selection.unwrap import get_certificate, risk_bound_scorer

__version__ = "0.1.0"

__all__ = [
    "BoundDisplay",
    "Certificate",
    "CertificateWarning",
    "HistoryDisplay",
    "P2LClassifier",
    "P2LRegressor",
    "P2LSearch",
    "PicksDisplay",
    "ReplayResult",
    "Round",
    "change_of_compression_bounds",
    "get_certificate",
    "holdout_bound",
    "replay",
    "risk_bound",
    "risk_bound_scorer",
]
