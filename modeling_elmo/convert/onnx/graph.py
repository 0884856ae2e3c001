"""A small builder for writing an ONNX graph as nested calls."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
ValueSpecs = dict[str, tuple[int, list[int | str | None]]]  # name -> (type, shape)


class Graph:
    """A graph whose values are referred to by name. It shares constants and names with `outer`."""

    def __init__(self, outer: "Graph | None" = None, int8: bool = False) -> None:
        self.int8: bool = int8 if outer is None else outer.int8  # for the LSTMs' products
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = [] if outer is None else outer._constants
        self._numbers: count[int] = count() if outer is None else outer._numbers
        self._is_nested = outer is not None

    def name(self, kind: str) -> str:
        return f"{kind}_{next(self._numbers)}"

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Apply an operator with one result. An input that is not a name becomes a constant."""
        return self.add_node(1, operator, *inputs, **attributes)[0]

    def add_node(self, results: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [self.name(operator) for _ in range(results)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def constant(self, value: Any) -> str:
        """Add a constant and return its name. Numbers become float32 or int64. Bytes stay bytes."""
        if isinstance(value, Tensor):
            value = (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
        if (array := np.asarray(value)).dtype not in (np.uint8, np.int8):
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, self.name("constant")))
        return self._constants[-1].name

    def rename(self, value: str, name: str) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))

    def finish(self, inputs: ValueSpecs, outputs: ValueSpecs) -> onnx.GraphProto:
        declared = [
            [helper.make_tensor_value_info(name, *kind) for name, kind in values.items()]
            for values in (inputs, outputs)
        ]
        constants = [] if self._is_nested else self._constants
        return helper.make_graph(self._nodes, self.name("elmo"), *declared, constants)  # type: ignore[arg-type, call-arg]
