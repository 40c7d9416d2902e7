"""What a section or page is made of: plain data, which each format renders its own way."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str
    note: bool = False  # shown smaller: how to read something, or why it is absent


@dataclass(frozen=True)
class Facts:
    """A few headline figures, as (label, value)."""

    facts: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Link:
    """A table cell that leads to a dashboard page; plain text in reports."""

    text: str
    path: str


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    title: str = ""

    def numeric_columns(self) -> set[int]:
        number = re.compile(r"[-+]?[\d,.]+(e[-+]\d+)?%?|\N{EN DASH}")
        columns = enumerate(zip(*self.rows, strict=True))
        return {
            at
            for at, cells in columns
            if all(number.fullmatch(show(c)) and not isinstance(c, Link) for c in cells)
        }


@dataclass(frozen=True)
class Chart:
    """`spec` is a single or layered Vega-Lite view with its data inline, and no width."""

    title: str
    spec: dict[str, Any]
    caption: str = ""
    half: bool = False  # it may share a line with another


Block = Heading | Text | Facts | Table | Chart


def checked(blocks: Sequence[Block]) -> Sequence[Block]:
    """Raises, while the section is running, for blocks that could not be rendered."""
    for block in blocks:
        if not isinstance(block, Block):
            raise TypeError(f"a section returns blocks, not {type(block).__name__}")
        if isinstance(block, Heading | Text) and not isinstance(block.text, str):
            raise TypeError("Heading and Text take a string")
        if isinstance(block, Facts) and not all(
            isinstance(f, tuple | list) and len(f) == 2 for f in block.facts
        ):
            raise TypeError("Facts takes a list of (label, value) pairs")
        if isinstance(block, Table) and any(len(row) != len(block.columns) for row in block.rows):
            raise TypeError("each row of a Table needs one cell per column")
        if isinstance(block, Chart):
            json.dumps(to_json(dict(block.spec)))
    return blocks


def show(value: Any) -> str:
    """A cell or figure as people read it.

    >>> [show(v) for v in (0.123456, 1234567, 12345.678, None, float("nan"))]
    ['0.1235', '1,234,567', '12,346', '–', '–']
    """  # noqa: RUF002
    if isinstance(value, Link):
        return value.text
    value = value.item() if hasattr(value, "item") else value
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return "\N{EN DASH}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value + 0.0:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def to_json(value: Any) -> Any:
    """Blocks and whatever they hold as strict JSON values: null, never NaN."""
    if isinstance(value, Block | Link):
        return {"type": type(value).__name__.lower(), **to_json(vars(value))}
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
