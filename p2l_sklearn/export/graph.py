"""Building and running an ONNX graph. This module alone imports the ONNX packages."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
import skl2onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from skl2onnx.common.data_types import guess_data_type
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from p2l_sklearn._rows import columns
from p2l_sklearn.export.chain import Chain
from p2l_sklearn.export.errors import refusal

_OPSETS = {"": 18, "ai.onnx.ml": 3}
_IR_VERSION = 8  # The lowest for those opsets, so that older runtimes load the file.


class Graph:
    """A graph whose inputs are those of a sample. Its values are known by name."""

    def __init__(self, X_sample: Any) -> None:
        self.sample = X_sample
        self._feed = _feed(X_sample)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._opsets = dict(_OPSETS)

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input is a value's name, or else a constant."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        name = f"p2l/{kind}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        """Convert a value to a NumPy type."""
        return self.node("Cast", value, to=_element_type(np.dtype(dtype)))

    def add(self, chain: Chain, raw_scores: bool = False) -> list[str]:
        """Add skl2onnx's nodes for a chain's steps and base. Return their outputs."""
        inputs, prefix = self._inputs_for(chain), f"p2l/{len(self._nodes)}/"
        types = [
            (name, guess_data_type(sample)[0][1])
            for name, (_, sample) in inputs.items()
        ]
        converted = _convert(chain, types, raw_scores)
        part = onnx.compose.add_prefix_graph(converted.graph, prefix)
        for (value, _), target in zip(inputs.values(), part.input, strict=True):
            self._nodes.append(helper.make_node("Identity", [value], [target.name]))
        self._nodes += part.node
        self._constants += part.initializer
        for opset in converted.opset_import:
            self._opsets.setdefault(opset.domain, opset.version)
        return [output.name for output in part.output]

    def run(self, value: str) -> NDArray[Any]:
        """Return a value for the sample's rows, from ONNX Runtime."""
        model = self._model([helper.make_empty_tensor_value_info(value)], [])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            return np.asarray(session.run(None, self._feed)[0])
        except Exception as error:  # Its errors share no base class.
            raise refusal(
                f"ONNX Runtime can't run skl2onnx's graph on X_sample ({error})",
                "Use to_sklearn",
            ) from error

    def finish(self, outputs: dict[str, str], metadata: dict[str, str]) -> Any:
        """Return the model, with these values as its outputs."""
        if taken := outputs.keys() & self._feed.keys():
            raise ValueError(
                f"X_sample has a column named {taken.pop()!r}, which is the name of "
                "an output of the graph. Rename the column, and fit again."
            )
        model = self._model(
            [_describe(name, self.run(value)) for name, value in outputs.items()],
            [helper.make_node("Identity", [v], [name]) for name, v in outputs.items()],
        )
        helper.set_model_props(model, metadata)
        return model

    def _inputs_for(self, chain: Chain) -> dict[str, tuple[str, NDArray[Any]]]:
        """Return each input of the chain: its value, and a sample of that.

        Numbers become float32, the one type that all of ONNX's ML operators take.
        """
        values = {
            name: name if array.dtype == object else self.cast(name, np.float32)
            for name, array in self._feed.items()
        }
        first = chain.estimator
        while isinstance(first, Pipeline):
            first = first.steps[0][1]
        if len(values) > 1 and not isinstance(first, ColumnTransformer):
            values = {"X": self.node("Concat", *values.values(), axis=1)}
        return {name: (value, self.run(value)) for name, value in values.items()}

    def _constant(self, value: Any) -> str:
        name = f"p2l/constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(_as_tensor(value), name))
        return name

    def _model(self, outputs: list[Any], last_nodes: list[Any]) -> Any:
        inputs = [_describe(name, array) for name, array in self._feed.items()]
        nodes = self._nodes + last_nodes
        return helper.make_model(
            helper.make_graph(nodes, "p2l_sklearn", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid(*pair) for pair in self._opsets.items()],
            ir_version=_IR_VERSION,
            producer_name="p2l_sklearn",
        )


def _convert(chain: Chain, types: list[Any], raw_scores: bool) -> Any:
    convert = partial(
        skl2onnx.convert_sklearn,
        chain.estimator,
        initial_types=types,
        target_opset=_OPSETS,
    )
    raw = {"raw_scores": True} if raw_scores else {}
    try:
        for options in (raw | {"zipmap": False}, raw, {"zipmap": False}):
            with suppress(NameError):  # The base's converter lacks one of the options.
                return convert(options={id(chain.base): options})
        return convert()
    except Exception as error:
        reason = str(error).partition("\n")[0]
        names = ", ".join(type(part).__name__ for part in (*chain.steps, chain.base))
        raise refusal(
            f"skl2onnx can't convert {names} ({reason})",
            "Register a converter with skl2onnx.update_registered_converter "
            "(onnxmltools has those for XGBoost and LightGBM), use to_sklearn",
        ) from error


def _feed(X: Any) -> dict[str, NDArray[Any]]:
    """Return an array as the input X, or a frame as one input for each column."""
    if hasattr(X, "columns"):
        arrays = (_as_tensor(column)[:, None] for column in columns(X))
        return dict(zip(map(str, X.columns), arrays, strict=True))
    return {"X": _as_tensor(X.toarray() if hasattr(X, "toarray") else X)}


def _as_tensor(values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    return array.astype(object) if array.dtype.kind == "U" else array


def _describe(name: str, sample: NDArray[Any]) -> Any:
    shape = [None, *sample.shape[1:]]
    return helper.make_tensor_value_info(name, _element_type(sample.dtype), shape)


def _element_type(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))
