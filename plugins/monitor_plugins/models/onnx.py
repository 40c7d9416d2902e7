"""ONNX models, scored by ONNX Runtime."""

from typing import Any

import numpy as np

from monitor.contracts import ModelContext, ModelFile, comes_from, require
from monitor.core.attribution.black_box import black_box
from monitor.core.data.inputs import Inputs
from monitor.core.model import Model

TYPES = {"float": np.float32, "double": np.float64, "int64": np.int64, "int32": np.int32}


class Onnx(ModelFile, frozen=True):
    """Takes one matrix, or one input per named column. Its last output is the prediction."""

    def parse(self, data: bytes) -> object:
        runtime = require("onnxruntime", "onnx")
        return runtime.InferenceSession(data, providers=["CPUExecutionProvider"])

    @classmethod
    def adopt(cls, fitted: Any, context: ModelContext) -> Model | None:
        if not comes_from(fitted, "onnxruntime"):
            return None
        ports = fitted.get_inputs()
        output = fitted.get_outputs()[-1].name
        kinds = [TYPES.get(port.type.removeprefix("tensor(").rstrip(")")) for port in ports]
        width = ports[0].shape[-1]

        def feed(inputs: Inputs, index: int) -> np.ndarray:
            if len(ports) == 1:
                return inputs.known().astype(kinds[0])
            column = inputs.values(index).astype(kinds[index] or str)
            return column[:, None] if len(ports[index].shape) == 2 else column

        def predict(inputs: Inputs) -> Any:
            answer = fitted.run([output], {p.name: feed(inputs, i) for i, p in enumerate(ports)})[0]
            # scikit-learn's exporter gives one {class: probability} per row.
            return [list(row.values()) for row in answer] if isinstance(answer, list) else answer

        known: dict[str, Any] = {}
        if len(ports) > 1:
            known["names"] = [port.name for port in ports]
            known["levels"] = {index: None if kind else () for index, kind in enumerate(kinds)}
        elif isinstance(width, int):
            known = {"width": width, "levels": dict.fromkeys(range(width))}
        return black_box(predict, context.task, description="ONNX model", **known)
