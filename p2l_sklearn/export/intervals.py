"""ONNX nodes for a regressor's prediction, and for the ends of its interval."""

from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.pipeline import make_pipeline

from p2l_sklearn._model.losses import SINGLE, AbsoluteError, QuantileError
from p2l_sklearn._unwrap import Unwrapped
from p2l_sklearn.bounds import Floats
from p2l_sklearn.export.agreement import are_close, check_agreement
from p2l_sklearn.export.chain import chain_of
from p2l_sklearn.wrappers import QuantilePair

if TYPE_CHECKING:
    from p2l_sklearn.export.graph import Graph

Shape = tuple[int, ...]


class Band(NamedTuple):
    """The interval is [lower - unit * t, upper + unit * t], for the threshold t."""

    prediction: str
    lower: str
    upper: str
    unit: str | float = 1.0


def add_regression(graph: "Graph", found: Unwrapped, expected: Any) -> dict[str, str]:
    """Add the prediction and, if the loss has an interval, its two ends."""
    predictor = found.fit.predictor
    add_band = _BANDS.get(type(predictor.loss))
    band = (add_band or _point)(graph, found, expected.shape[1:])
    check_agreement(are_close(graph.run(band.prediction), expected))
    if add_band is None:
        return {"prediction": band.prediction}
    largest = predictor.region_threshold
    by = graph.node("Mul", band.unit, np.inf if largest is None else float(largest))
    lower, upper = predictor.predict_interval(found.transformed(deepcopy(graph.sample)))
    return {
        "prediction": band.prediction,
        "lower": _add_end(graph, band.lower, by, -1.0, lower),
        "upper": _add_end(graph, band.upper, by, 1.0, upper),
    }


def _add_end(graph: "Graph", start: str, by: str, sign: float, expected: Floats) -> str:
    """Move an end outward, and then further for the base's single precision.

    With few distinct targets many rows lie on an end, and would cross it together.
    One part of the allowance is measured, since a model can cancel large terms.
    """
    end = graph.node("Add", start, graph.node("Mul", by, sign))
    found = graph.run(end)
    check_agreement(agrees := are_close(found, expected))
    is_measured = agrees & np.isfinite(expected).reshape(len(agrees), -1).all(axis=1)
    error = np.abs(found[is_measured] - expected[is_measured]).max(axis=0, initial=0.0)
    size = graph.node("Add", graph.node("Abs", start), graph.node("Abs", by))
    allowance = graph.node("Add", graph.node("Mul", size, 4 * SINGLE), 2 * error)
    return graph.node("Add", end, graph.node("Mul", allowance, sign))


def _add_model(graph: "Graph", found: Unwrapped, model: Any, shape: Shape) -> str:
    output = graph.add(chain_of(make_pipeline(*found.steps_ahead, model)))[0]
    return graph.node("Reshape", graph.cast(output, np.float64), [-1, *shape])


def _point(graph: "Graph", found: Unwrapped, shape: Shape) -> Band:
    centre = _add_model(graph, found, found.estimator, shape)
    return Band(centre, centre, centre)


def _scaled(graph: "Graph", found: Unwrapped, shape: Shape) -> Band:
    loss: Any = found.fit.predictor.loss
    if len(loss.scales) != 1:
        return (_scaled_by_output if loss.scales else _point)(graph, found, shape)
    sizes = _add_model(graph, found, loss.scales[0], (1,) * len(shape))
    unit = graph.node("Max", sizes, float(loss.floor))
    return _point(graph, found, shape)._replace(unit=unit)


def _scaled_by_output(graph: "Graph", found: Unwrapped, shape: Shape) -> Band:
    loss: Any = found.fit.predictor.loss
    columns = [_add_model(graph, found, scale, (1,)) for scale in loss.scales]
    sizes = graph.node("Max", graph.node("Concat", *columns, axis=1), float(loss.floor))
    unit = graph.node("Mul", sizes, np.array(loss.units))
    return _point(graph, found, shape)._replace(unit=unit)


def _quantiles(graph: "Graph", found: Unwrapped, shape: Shape) -> Band:
    if isinstance(pair := found.fit.predictor.model, QuantilePair):
        lower, upper = (_add_model(graph, found, end, ()) for end in pair.estimators_)
    else:
        ends = _add_model(graph, found, found.estimator, (2,))
        lower, upper = (graph.node("Gather", ends, at, axis=1) for at in (0, 1))
    return Band(graph.node("Mul", graph.node("Add", lower, upper), 0.5), lower, upper)


_BANDS: dict[type, Callable[["Graph", Unwrapped, Shape], Band]] = {
    AbsoluteError: _scaled,
    QuantileError: _quantiles,
}
