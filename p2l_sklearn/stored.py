"""The names by which pickles refer to the parts of a fitted model.

They are kept for good, so that a part can move without breaking stored models. The
parts themselves are not for direct use.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "_naming": "new",
    "_data.columns": "AllColumns KernelColumns",
    "_models.adapters": "AdaptedClassifier AdaptedRegressor",
    "_models.constant": (
        "ConstantClassifier ConstantDetector ConstantLabels ConstantRegressor"
    ),
    "_models.label_adapters": "AdaptedLabels WithConstantLabels",
    "_models.quantile_pair": "QuantilePair",
    "_losses.classes": "CrossEntropy Margin OwnClassLoss",
    "_losses.errors": "AbsoluteError OwnLoss QuantileError ScaledError ScaledErrors",
    "_losses.cut_off": "CutOffClassifier OneClass",
    "_losses.outliers": "CutOffDetector OutlierScore",
    "_losses.labels": "LabelCrossEntropy LabelMargin OwnLabelLoss",
    "_tasks.multilabel": "MultiLabel",
    "_tasks.outliers": "Outliers",
    "_tasks.classification": "Classification",
    "_tasks.regression": "Regression",
    "_learners.nets.inputs": "NetInput",
    "_learners.nets.settings": "PassOnInterrupt validate_on_training_rows",
    "_learners.nets.isolation": "KeepBest OwnCopy",
    "_fitted.predictor": "Predictor",
    "_fitted.state": "Choices Fit",
    "_reports.context": "Context",
    "_reports.events": "Classes Event",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():  # Only on demand, as some import torch.
        if name in names.split():
            return getattr(import_module(f"p2l_sklearn.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
