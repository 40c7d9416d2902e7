"""Column names that are JMESPath expressions. A path goes through JSON that is held as text, too."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter
from pydantic_core import from_json, to_json

# Expressions whose later parts are applied to the result of their first.
CHAINS = {"subexpression", "index_expression", "flatten", "pipe"}
CHAINS |= {"projection", "value_projection", "filter_projection"}
ID_NAME = re.compile(r"(^|_)(uu)?id$|I[dD]$")


def decoded(value: Any) -> Any:
    """The object or list that a text holds as JSON. Anything else is left as it is."""
    if isinstance(value, str | bytes) and value.lstrip()[:1] in ("{", "[", b"{", b"["):
        with suppress(ValueError, TypeError):
            return from_json(value)
    return value


def encoded(value: Any) -> str:
    return to_json(value, bytes_mode="hex", fallback=str).decode()


class _ThroughText(TreeInterpreter):  # type: ignore[misc]
    def visit_field(self, node: Any, value: Any) -> Any:
        return decoded(super().visit_field(node, value))


@dataclass(frozen=True)
class Path:
    """
    >>> path = path_of("response.outputs[0].score || score")
    >>> path.search({"response": '{"outputs": [{"score": 0.3}]}'})
    0.3
    >>> path.columns, path.holders, path.last
    (['response', 'score'], ['response'], 'score')
    >>> path_of("a.b.c").last, path_of("a[?kind == 'x'].value").last
    ('c', 'value')
    """

    tree: Any
    columns: list[str]  # that it reads
    holders: list[str]  # those that it goes into
    last: str  # the name of the field that it ends at

    @property
    def flat_names(self) -> list[str]:
        """What a flat table may call its value."""
        return [self.last, "id"] if self.holders and ID_NAME.search(self.last) else [self.last]

    @property
    def has_default(self) -> bool:
        """Whether it gives a value even where it finds none, as `not_null(label, '1')` does."""
        with suppress(JMESPathError):
            return self.search({}) is not None
        return False

    def search(self, record: Mapping[str, Any]) -> Any:
        return _INTERPRETER.visit(self.tree, record)


_INTERPRETER = _ThroughText()


@lru_cache(maxsize=50_000)
def path_of(name: str) -> Path:
    """A name that is no expression, such as "sepal length (cm)", is the path to that column."""
    try:
        tree = jmespath.compile(name).parsed
    except (JMESPathError, RecursionError):
        return column_path(name)
    starts = list(_starts(tree, False))
    columns = list(dict.fromkeys(column for column, _ in starts))
    holders = list(dict.fromkeys(column for column, entered in starts if entered))
    return Path(tree, columns, holders, [name, *_fields(tree)][-1])


def column_path(name: str) -> Path:
    return Path({"type": "field", "value": name, "children": []}, [name], [], name)


def is_path(name: str) -> bool:
    return path_of(name).columns not in ([name], [])


def _starts(node: Any, entered: bool) -> Iterator[tuple[str, bool]]:
    if node["type"] == "field":
        yield node["value"], entered
    elif node["type"] in CHAINS:
        yield from _starts(node["children"][0], True)
    elif node["type"] != "expref":
        for child in _children(node):
            yield from _starts(child, entered)


def _fields(node: Any) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] in (*CHAINS, "or_expression"):
        is_filter = node["type"] == "filter_projection"  # Its last child is its condition.
        for child in _children(node)[: -1 if is_filter else None]:
            yield from _fields(child)


def _children(node: Any) -> list[Any]:
    return [child for child in node["children"] if isinstance(child, dict)]  # A slice has numbers.
