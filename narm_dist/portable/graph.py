"""An ONNX graph in the making, and the session of ONNX Runtime that runs one."""

import os
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

OPSETS = {"": 18, "ai.onnx.ml": 2}
IR_VERSION = 8  # with those, ONNX Runtime 1.14 and later can run it
Shape = Sequence[int | str]


class Unportable(Exception):
    """The code does something that has no translation here."""


class Graph:
    def __init__(self, prefix: str) -> None:
        self.nodes, self.constants = list[onnx.NodeProto](), list[onnx.TensorProto]()
        self.prefix, self._numbers = prefix, count()

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node and names its output. An input is such a name, or a constant."""
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, outputs: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        given = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        names = [self._name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, given, names, **attributes))
        return names

    def constant(self, value: Any) -> str:
        array = value.detach().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, self._name()))
        return self.constants[-1].name

    def finished(
        self, inputs: list[onnx.ValueInfoProto], outputs: dict[str, onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        """`outputs` maps each value to the output that it becomes."""
        ends = [helper.make_node("Identity", [value], [output.name]) for value, output in outputs.items()]
        return helper.make_graph(
            self.nodes + ends, self.prefix, inputs, list(outputs.values()), self.constants
        )

    def _name(self) -> str:
        return f"{self.prefix}{next(self._numbers)}"


def element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


def described(name: str, element: int, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element, shape)


def as_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="narm-dist")


def runtime(model: bytes | str) -> Any:
    """On the caller's thread alone: one session is too little work to share out."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it starts reporting to its makers on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller had imported it
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
