"""The names by which pickles refer to the parts of a fitted model.

They are kept for good, so that a part can move without breaking stored models. The
parts themselves are not for direct use.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "_data.adapters": "AdaptedClassifier AdaptedRegressor",
    "_data.constant": "ConstantClassifier ConstantRegressor",
    "_scores.classes": "CrossEntropy Margin OwnClassLoss",
    "_scores.errors": "AbsoluteError OwnLoss QuantileError ScaledError",
    "_scores.cut_off": "CutOffClassifier OneClass",
    "_reports.context": "Context",
    "_reports.events": "Classes Event",
    "_learners.nets.inputs": "NetInput",
    "_learners.nets.settings": "PassOnInterrupt validate_on_training_rows",
    "_learners.nets.outside": "KeepBest OwnCopy",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():  # Only on demand, as some import torch.
        if name in names.split():
            return getattr(import_module(f"p2l_sklearn.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
