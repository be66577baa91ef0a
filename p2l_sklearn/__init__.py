"""Pick-to-Learn for scikit-learn: a bound on a model's error, without a test set."""

from p2l_sklearn import _compat, _naming
from p2l_sklearn._audit import ReplayResult, replay
from p2l_sklearn._engine.loop import Round
from p2l_sklearn._errors import CertificateWarning
from p2l_sklearn._estimators.classifier import P2LClassifier
from p2l_sklearn._estimators.outlier_detector import P2LOutlierDetector
from p2l_sklearn._estimators.regressor import P2LRegressor
from p2l_sklearn._export.moved_cut_off import certified_cut_off
from p2l_sklearn._export.onnx_model import to_onnx
from p2l_sklearn._export.sklearn_model import to_sklearn
from p2l_sklearn._fitted.cut_off import CutOff
from p2l_sklearn._fitted.result import P2LResult
from p2l_sklearn._fitted.unwrap import get_certificate, risk_bound_scorer
from p2l_sklearn._method import pick_to_learn
from p2l_sklearn._monitor.monitor import Monitor
from p2l_sklearn._plots.bound import BoundDisplay
from p2l_sklearn._plots.history import HistoryDisplay
from p2l_sklearn._plots.monitor import MonitorDisplay
from p2l_sklearn._plots.picks import PicksDisplay
from p2l_sklearn._plots.report import ReportDisplay
from p2l_sklearn._record.bounds import (
    change_of_compression_bounds,
    holdout_bound,
    risk_bound,
)
from p2l_sklearn._record.certificate import Certificate
from p2l_sklearn._record.planning import required_rows
from p2l_sklearn._reports.build import certified_report
from p2l_sklearn._reports.claim import CertifiedClaim
from p2l_sklearn._reports.evidence import Evidence
from p2l_sklearn._reports.report import Report
from p2l_sklearn._selection.search import P2LSearch

__version__ = "0.3.0"

__all__ = [
    "BoundDisplay",
    "Certificate",
    "CertificateWarning",
    "CertifiedClaim",
    "CutOff",
    "Evidence",
    "HistoryDisplay",
    "Monitor",
    "MonitorDisplay",
    "P2LClassifier",
    "P2LOutlierDetector",
    "P2LRegressor",
    "P2LResult",
    "P2LSearch",
    "PicksDisplay",
    "ReplayResult",
    "Report",
    "ReportDisplay",
    "Round",
    "certified_cut_off",
    "certified_report",
    "change_of_compression_bounds",
    "get_certificate",
    "holdout_bound",
    "pick_to_learn",
    "replay",
    "required_rows",
    "risk_bound",
    "risk_bound_scorer",
    "to_onnx",
    "to_sklearn",
]

for _name in __all__:
    _naming.pickle_by_public_name(globals()[_name])
_compat.register_old_paths()
