"""Which columns go to which input of an ONNX graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from monitor.core.attribution.attributor import matching
from monitor.core.data.inputs import Feature, Inputs
from monitor.core.data.summaries import Vectors
from monitor.core.errors import InputError, listed

DTYPES = {"float": "float32", "double": "float64", "string": "object"}


@dataclass(frozen=True)
class Port:
    name: str
    dtype: np.dtype[Any]
    batch: int | None  # if it is fixed
    shape: tuple[int, ...]  # of one row; -1 for a length that is left open

    @classmethod
    def of(cls, port: Any) -> "Port":
        kind = port.type.removeprefix("tensor(").rstrip(")")
        batch, *shape = (size if isinstance(size, int) else -1 for size in port.shape or [-1, -1])
        return cls(port.name, np.dtype(DTYPES.get(kind, kind)), batch if batch > 0 else None, tuple(shape))

    @property
    def width(self) -> int | None:
        return None if -1 in self.shape else prod(self.shape)

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "O"

    def tensor(self, rows: Inputs, columns: Sequence[int]) -> np.ndarray:
        known = rows.known()

        def cells(index: int) -> np.ndarray:
            if self.is_text:
                return np.array([str(value) for value in rows.logged(index)], object)
            summary = rows.features[index].summary
            return summary.design(rows.originals[index]) if isinstance(summary, Vectors) else known[:, index]

        matrix = np.column_stack([cells(index) for index in columns])
        if self.dtype.kind in "iub" and not np.isfinite(matrix).all():
            raise ValueError(f'the input "{self.name}" takes no missing or unknown value')
        return matrix.astype(self.dtype).reshape(len(rows), *self.shape)


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def assign(
    ports: Sequence[Port], features: Sequence[Feature], mapping: Mapping[str, Sequence[str]]
) -> list[list[int]]:
    """The positions of each input's columns: as mapped, or by its name, or else the next ones of its type."""
    names = [feature.name for feature in features]
    chosen: dict[str, list[int]] = {}
    for port in ports:
        if port.name in mapping:
            found = (name for pattern in mapping[port.name] for name in matching(pattern, names, "inputs"))
            chosen[port.name] = [names.index(name) for name in found]
        elif port.name in names and port.width in (None, features[names.index(port.name)].width):
            chosen[port.name] = [names.index(port.name)]
    left = [at for at in range(len(names)) if not any(at in own for own in chosen.values())]
    # Inputs of floats come last, since any number would do for them.
    for port in sorted((p for p in ports if p.name not in chosen), key=lambda p: p.dtype.kind == "f"):
        suited = [at for at in left if _suits(port, features[at])]
        whole = [at for at in suited if features[at].width == port.width > 1] if port.width else []
        ends = np.cumsum([features[at].width for at in suited])
        chosen[port.name] = whole[:1] or suited[: np.count_nonzero(ends <= (port.width or np.inf))]
        left = [at for at in left if at not in chosen[port.name]]
    for port in ports:
        own = [features[at] for at in chosen[port.name]]
        unfit = not port.is_text and any(feature.kind in ("text", "time") for feature in own)
        if left or unfit or not own or port.width not in (None, sum(feature.width for feature in own)):
            takes = listed(f"{port.name}: {port.width or 'any number'} of {port.dtype}" for port in ports)
            raise InputError(
                f"The ONNX model takes {takes}, which {listed(names)} do not fill exactly. List the "
                "columns of each input under the model's `inputs`, or all in order under `features`."
            )
    return [chosen[port.name] for port in ports]


def _suits(port: Port, feature: Feature) -> bool:
    if port.is_text:
        return feature.kind in ("category", "text", "time")
    if port.dtype.kind == "f":
        return feature.kind not in ("text", "time")
    return feature.kind in ("category", "boolean") or feature.dtype == "int"
