"""``to_onnx``: the certified predictor as one graph, checked against the model."""

import json
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import FixedThresholdClassifier

from p2l_sklearn._unwrap import unwrap
from p2l_sklearn.audit import get_certificate
from p2l_sklearn.export.agreement import check_agreement
from p2l_sklearn.export.chain import chain_of
from p2l_sklearn.export.decisions import add_decision
from p2l_sklearn.export.intervals import add_regression
from p2l_sklearn.report.report import Report
from p2l_sklearn.report.subject import check_same_fit, check_same_rule

if TYPE_CHECKING:
    from p2l_sklearn.export.graph import Graph


def to_onnx(model: Any, X_sample: Any, *, report: Report | None = None) -> Any:
    """Convert a model to ONNX, with its cut-off or its interval.

    The base is converted by skl2onnx and computes in single precision, so a row
    very near a boundary can get another prediction. Needs the ``onnx`` extra.

    Parameters
    ----------
    model : estimator
        Anything that :func:`get_certificate` takes or, with ``report``, a fitted
        ``FixedThresholdClassifier``.
    X_sample : array or DataFrame
        A few hundred rows, such as pretraining rows. They give the graph's inputs
        their types: one named ``X`` for an array, or one of shape (rows, 1) for
        each column of a frame. The graph is checked against the model on them.
    report : Report, default=None
        The report that certifies ``model``, to be stored with it. One about other
        decisions than those of its ``predict`` is refused.

    Returns
    -------
    onnx.ModelProto
        Its first output is ``prediction``. A regressor with a built-in loss also
        has ``lower`` and ``upper``. The metadata holds JSON under ``certificate``,
        and under ``report`` if one is given. A ``FixedThresholdClassifier`` gets
        the report alone, since the fit's certificate is about another rule.

    Raises
    ------
    ValueError
        If no certificate holds, a part can't be converted, or the graph differs
        from the model on more than 1% of ``X_sample``.
    """
    metadata = _metadata(model, report)
    expected = np.asarray(model.predict(deepcopy(X_sample)))
    graph = _new_graph(X_sample)
    if is_classifier(model):
        outputs = {"prediction": add_decision(graph, chain_of(model))}
        check_agreement(graph.run(outputs["prediction"]) == expected)
    else:
        outputs = add_regression(graph, unwrap(model), expected)
    return graph.finish(outputs, metadata)


def _metadata(model: Any, report: Report | None) -> dict[str, str]:
    records: dict[str, Any] = {} if report is None else {"report": report}
    if not isinstance(model, FixedThresholdClassifier):
        records["certificate"] = get_certificate(model)
        if report is not None:
            check_same_fit(report, model)
    elif report is not None:
        check_same_rule(report, model)
    else:
        raise ValueError(
            "A FixedThresholdClassifier has no certificate of its own. Pass the "
            "report that certifies its cut-off as report=, or export the P2L model."
        )
    return {name: json.dumps(record.to_dict()) for name, record in records.items()}


def _new_graph(X_sample: Any) -> "Graph":
    try:
        from p2l_sklearn.export.graph import Graph
    except ModuleNotFoundError as error:
        raise ImportError(
            f"to_onnx needs {error.name}. Install p2l_sklearn with its onnx extra, or "
            "run: pip install skl2onnx onnxruntime"
        ) from error
    return Graph(X_sample)
