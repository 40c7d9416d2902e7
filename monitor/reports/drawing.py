"""Charts as pictures, and the templates that pages and reports share."""

import base64
import logging
import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from monitor.core.blocks import Chart, show, to_json
from monitor.core.charts import THEME, with_safe_titles
from monitor.core.errors import describe

WIDTH, HALF_WIDTH = 760, 372
TEMPLATES = Path(__file__).parent.parent / "templates"

log = logging.getLogger(__name__)


def vega_lite(chart: Chart, width: int | str | None = None) -> dict[str, Any]:
    size = {"width": width or (HALF_WIDTH if chart.half else WIDTH)}
    fitted = {"autosize": {"type": "fit-x", "contains": "padding"}, "config": THEME}
    plain = to_json(with_safe_titles(chart.spec) | size | fitted | {"description": chart.title})
    # The renderer aborts the whole process on a character that XML cannot hold.
    return _without_controls(plain)


def _without_controls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_controls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_controls(item) for item in value]
    return for_xml(value) if isinstance(value, str) and not value.isprintable() else value


def for_xml(text: str) -> str:
    forbidden = r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]"
    return re.sub(forbidden, "\N{REPLACEMENT CHARACTER}", text)


def picture(chart: Chart, kind: str) -> bytes | None:
    """SVG or PNG; None if the chart cannot be drawn, which must not cost the report."""
    import vl_convert

    try:
        # No base URL is allowed, so a spec cannot make the renderer fetch anything.
        if kind == "svg":
            return vl_convert.vegalite_to_svg(vega_lite(chart), allowed_base_urls=[]).encode()
        return vl_convert.vegalite_to_png(vega_lite(chart), scale=2, allowed_base_urls=[])
    except ValueError as error:
        log.warning('The chart "%s" cannot be drawn: %s', chart.title, describe(error))
        return None


def _data_url(chart: Chart) -> str:
    svg = picture(chart, "svg") or b""
    # Thousands of marks are smaller as pixels.
    kind, content = ("png", picture(chart, "png") or b"") if len(svg) > 150_000 else ("svg+xml", svg)
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _around_names(text: str, names: Collection[str]) -> list[tuple[str, bool]]:
    """Its pieces, each with whether it is one of the names: all of it, in quotes, or a title's last words."""
    if text in names:
        return [(text, True)]
    title = re.fullmatch(r"(.*? (?:of|by|to) |Against )(.*)", text)
    if title and title[2] in names:
        return [(title[1], False), (title[2], True)]
    pieces = re.split('(")', text)
    return [(piece, at % 4 == 2 and piece in names) for at, piece in enumerate(pieces)]


@cache
def templates(folder: Path = TEMPLATES) -> jinja2.Environment:
    """A user's template is looked for in its own `folder`, and can import ours."""
    environment = SandboxedEnvironment(
        loader=jinja2.FileSystemLoader([folder, TEMPLATES]),
        autoescape=lambda name: ".md" not in (name or ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"show": show, "data_url": _data_url, "vega_lite": vega_lite}
    environment.filters["around_names"] = _around_names
    environment.filters["kind"] = lambda block: type(block).__name__.lower()
    return environment
