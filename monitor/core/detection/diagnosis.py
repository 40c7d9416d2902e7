"""What happened to a column."""

from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["missing", "constant", "swapped", "renamed", "rescaled", "crossed", "scrambled"]


@dataclass(frozen=True)
class Diagnosis:
    kind: Kind
    values: tuple[Any, ...] = ()  # the constant, the swapped pair, from and to, or the other column
    factor: float = 1.0  # logged = factor x true + offset
    offset: float = 0.0

    def to_json(self) -> dict[str, Any]:
        names = {"constant": ["value"], "renamed": ["from", "to"], "crossed": ["with"]}.get(self.kind, [])
        details = dict(zip(names, self.values, strict=False))
        if self.kind == "swapped":
            details = {"values": list(self.values)}
        elif self.kind == "rescaled":
            details = {"factor": self.factor, "offset": self.offset}
        return {"kind": self.kind, **details}
