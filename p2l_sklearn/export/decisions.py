"""ONNX nodes for a classifier's decision: the cut-off, ties, and the labels."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
)

from p2l_sklearn._model.composite import copy_if_pipeline
from p2l_sklearn.bounds import Floats
from p2l_sklearn.export.chain import Chain, Threshold
from p2l_sklearn.export.errors import refusal

if TYPE_CHECKING:
    from p2l_sklearn.export.graph import Graph

# Their scores take few values, so many rows tie, and rounding would scatter those.
_VOTING = (BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier)
_CLEARANCE = 1e-5  # Above the rounding error of a large forest, and far below a vote.


def add_decision(graph: "Graph", chain: Chain) -> str:
    """Add the nodes that predict a label for each row."""
    labels = np.asarray(chain.base.classes_ if chain.labels is None else chain.labels)
    if (threshold := chain.threshold) is not None:
        labels = labels[[1 - threshold.column, threshold.column]]
        index = _add_threshold(graph, chain, threshold)
    elif type(chain.base) in _VOTING:  # A tie goes to the first class, as in predict.
        votes = graph.cast(graph.add(chain)[-1], np.float64)
        votes = graph.node("Sub", votes, _CLEARANCE * np.arange(len(labels)))
        index = graph.node("ArgMax", votes, axis=1, keepdims=0)
    else:
        index = graph.node("Reshape", graph.add(chain)[0], [-1])
        if chain.labels is None:
            return index
    return graph.node("Gather", labels, graph.cast(index, np.int64))


def _add_threshold(graph: "Graph", chain: Chain, threshold: Threshold) -> str:
    expected, value = _own_scores(chain, threshold, graph.sample), threshold.value
    score = _add_score(graph, chain, threshold, expected)
    found = graph.run(score)
    # The threshold may lie on a tied score, or just above one. Step clear of it, by
    # less where it is itself tiny, and in favour of the class unless that is worse.
    wide = _CLEARANCE * (1 + abs(value))
    narrow = min(wide, 1e-3 * abs(value))
    cleared = min(
        (value - narrow, value + narrow, value - wide, value + wide),
        key=lambda each: np.count_nonzero((found >= each) != (expected >= value)),
    )
    return graph.node("GreaterOrEqual", score, cleared)


def _own_scores(chain: Chain, threshold: Threshold, X: Any) -> Floats:
    model = chain.estimator
    method = getattr(model, threshold.method)
    scores = np.asarray(method(copy_if_pipeline(model, X)), dtype=float)
    if threshold.method == "predict_proba":
        return scores[:, threshold.column]
    return scores if threshold.column else -scores


def _add_score(
    graph: "Graph", chain: Chain, threshold: Threshold, expected: Floats
) -> str:
    outputs = graph.add(chain, raw_scores=threshold.method == "decision_function")
    for score in _readings(graph, outputs[-1], threshold.column):
        if np.isclose(graph.run(score), expected, 1e-2, 1e-3).mean() > 0.5:
            return score
    raise refusal(
        f"skl2onnx's graph for {type(chain.base).__name__} does not give its "
        f"{threshold.method}, to which the cut-off applies",
        "Use to_sklearn",
    )


def _readings(graph: "Graph", output: str, column: int) -> Iterator[str]:
    """Yield what may be a class's score: converters differ in what they put out."""
    scores = graph.node("Flatten", graph.cast(output, np.float64))
    column = min(column, graph.run(scores).shape[1] - 1)
    own = graph.node("Gather", scores, column, axis=1)
    yield own
    yield graph.node("Neg", own)
    # LightGBM's gives only probabilities, whose log-odds are its decision_function.
    yield graph.node("Log", graph.node("Div", own, graph.node("Sub", 1.0, own)))
