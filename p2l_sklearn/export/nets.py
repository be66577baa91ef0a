"""A skorch net without our callbacks and our conversion of X."""

import inspect
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array

from p2l_sklearn._rows import library
from p2l_sklearn.export.blocks import step
from p2l_sklearn.export.errors import refusal


def remove_loop_settings(net: Any) -> None:
    """Take out of a net, in place, what the loop added for training."""
    if isinstance(net.callbacks, list):
        net.callbacks = [each for each in net.callbacks if not is_ours(each)]
    if hasattr(net, "callbacks_"):
        net.callbacks_ = [pair for pair in net.callbacks_ if not is_ours(pair[1])]
    if getattr(net.train_split, "__module__", "").startswith("p2l_sklearn."):
        net.train_split = None
    if is_ours(net.module):
        net.module = net.module.build


def is_ours(thing: object) -> bool:
    """Tell whether unpickling this object would import this package."""
    return library(thing) == "p2l_sklearn"


def with_input(net: Any, prepare: Any) -> Pipeline:
    """Put ahead of a net the conversion of X that it was certified with."""
    arguments = inspect.signature(net.module_.forward).parameters.values()
    needed = [
        each.name
        for each in arguments
        if each.default is each.empty
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if len(needed) > 1 or prepare.takes_only_keywords:
        raise refusal(
            "the net takes several named inputs, and scikit-learn has no step that "
            "converts each of them",
            "Have its forward take one array",
        )
    if _reads_rows_itself(net):
        raise refusal(
            "the net has its own dataset or collate_fn, so it is not known what X "
            "must be converted to",
            "Give it X as an array, with skorch's own dataset",
        )
    kept = [np.int64, np.int32, np.bool_] if prepare.keeps_integers else []
    settings = {
        "dtype": [np.dtype(each) for each in (prepare.dtype, *kept)],
        "order": "C",
        "force_writeable": True,
        "accept_sparse": "csr",
        "ensure_all_finite": False,
        "ensure_2d": False,
        "allow_nd": True,
    }
    return Pipeline([("input", step(check_array, kw_args=settings)), ("net", net)])


def has_spare_outputs(net: Any, n_classes: int) -> bool:
    """Tell from the shapes of its weights whether a net has outputs with no label."""
    if hasattr(net, "threshold"):  # skorch's binary net has one output for two classes.
        return n_classes != 2
    shapes = [each.shape for each in net.module_.parameters() if each.ndim > 1]
    # The output layer is the last, or else one whose width no other layer takes in.
    ends = {shape[0] for shape in shapes} - {shape[1] for shape in shapes}
    return n_classes not in ends | {shape[0] for shape in shapes[-1:]}


def _reads_rows_itself(net: Any) -> bool:
    is_stock = getattr(net.dataset, "__module__", None) == "skorch.dataset"
    return not is_stock or "collate_fn" in net.get_params_for("iterator_valid")
