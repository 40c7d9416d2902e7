"""ONNX models, scored by ONNX Runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import Field
from scipy.special import expit, softmax

from monitor.contracts import ModelContext, ModelFile, comes_from, require
from monitor.core.attribution.black_box import black_box
from monitor.core.data.inputs import Inputs
from monitor.core.errors import InputError, nearest
from monitor.core.model import Model
from monitor_plugins.models.onnx_inputs import Port, assign, is_glob


class Onnx(ModelFile, frozen=True):
    inputs: dict[str, str | list[str]] = Field({}, description="The columns, or globs, for each input.")
    output: str | None = Field(None, description="The prediction's name. Default: the last of floats.")
    logits: bool | None = Field(None, description="Default: if a classifier's answers leave 0 to 1.")

    def parse(self, data: bytes) -> object:
        runtime = require("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # It would print each error as well as raise it.
        session = runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        mapping = {name: [c] if isinstance(c, str) else c for name, c in self.inputs.items()}
        return Graph(session, mapping, self.output, self.logits)

    @classmethod
    def adopt(cls, fitted: Any, context: ModelContext) -> Model | None:
        graph = Graph(fitted) if comes_from(fitted, "onnxruntime") else fitted
        return graph.read(context.task) if isinstance(graph, Graph) else None


@dataclass(frozen=True)
class Graph:
    session: Any
    mapping: Mapping[str, Sequence[str]] = field(default_factory=dict)
    output: str | None = None
    logits: bool | None = None

    def read(self, task: str | None) -> Model:
        ports = [Port.of(port) for port in self.session.get_inputs()]
        outputs = {output.name: output.type for output in self.session.get_outputs()}
        for name, known in (*((n, [p.name for p in ports]) for n in self.mapping), (self.output, outputs)):
            if name is not None and name not in known:
                raise InputError(f'The ONNX model has no input or output "{name}". {nearest(name, known)}')
        scores = [name for name, kind in outputs.items() if "float" in kind or "double" in kind]
        output = self.output or (scores or list(outputs))[-1]
        # scikit-learn's exporter gives each row's class too.
        label = next((name for name in outputs if name not in scores and "label" in name), None)
        names = self._names(ports)

        def complete(rows: Inputs) -> Model:
            columns = assign(ports, rows.features, self.mapping)
            answer = self._run(output, ports, columns, rows)
            values, classes = _numbers(answer), None
            if task != "regression" and isinstance(answer[0], dict):
                classes = tuple(answer[0])
            elif task != "regression" and label and values.shape[1] > 1:
                decided = dict(
                    zip(values.argmax(axis=1), self._run(label, ports, columns, rows), strict=True)
                )
                classes = tuple(np.asarray(decided.get(at)).item() for at in range(values.shape[1]))
            outside = bool(((values < -1e-6) | (values > 1 + 1e-6)).any())
            logits = task != "regression" and (outside and not label if self.logits is None else self.logits)

            def predict(inputs: Inputs) -> np.ndarray:
                values = _numbers(self._run(output, ports, columns, inputs))
                return values if not logits else expit(values) if values.shape[1] == 1 else softmax(values, 1)

            numeric = (at for port, own in zip(ports, columns, strict=True) for at in own if not port.is_text)
            return black_box(
                predict,
                task,
                names=names,
                classes=classes,
                coded=[at for at in numeric if rows.features[at].levels is not None],
                description="ONNX model, with logits" if logits else "ONNX model",
            )

        model = black_box(lambda inputs: None, task, names=names, description="ONNX model")
        return replace(model, output=lambda inputs: complete(inputs).output(inputs), complete=complete)

    def _names(self, ports: Sequence[Port]) -> list[str] | None:
        """Its columns, if the settings list them or each has an input of its own."""
        single = {port.name: [port.name] for port in ports if port.width == 1 and len(ports) > 1}
        columns = [(single | dict(self.mapping)).get(port.name, ["*"]) for port in ports]
        names = list(dict.fromkeys(name for each in columns for name in each))
        return None if any(map(is_glob, names)) else names

    def _run(self, output: str, ports: Sequence[Port], columns: Sequence[list[int]], rows: Inputs) -> Any:
        feed = {port.name: port.tensor(rows, own) for port, own in zip(ports, columns, strict=True)}
        step, answers = ports[0].batch or len(rows), []
        for start in range(0, len(rows), step):
            # A graph that was exported for batches of one size gets the last row repeated.
            batch = np.minimum(np.arange(start, start + step), len(rows) - 1)
            answers.append(
                self.session.run([output], {name: cells[batch] for name, cells in feed.items()})[0]
            )
        return np.concatenate(answers)[: len(rows)]


def _numbers(answer: np.ndarray) -> np.ndarray:
    """(rows, outputs). A ZipMap gives one {class: probability} per row."""
    rows = [list(row.values()) for row in answer] if isinstance(answer[0], dict) else answer
    return np.array(rows, float).reshape(len(answer), -1)
