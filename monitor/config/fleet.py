"""`defaults` and `include`: what many monitors share, and settings in several files."""

from collections.abc import Callable
from glob import glob
from pathlib import Path
from typing import Any

from monitor.core.errors import InputError, nearest

LISTS = ("monitors", "notify", "reports")


def assemble(values: dict[str, Any], path: Path, read: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    """With the included files' lists added, and the defaults in every monitor."""
    values = dict(values)
    shared, patterns = _mapping(values.pop("defaults", {}), path), values.pop("include", [])
    patterns = patterns if isinstance(patterns, list) else [patterns]
    parts: list[tuple[Path, dict[str, Any]]] = [(path, values | {"defaults": {}})]
    for file in dict.fromkeys(file for pattern in patterns for file in _matching(str(pattern), path)):
        part = read(file)
        for key in part.keys() - {*LISTS, "defaults"}:
            raise InputError(
                f'{file}: an included file cannot set "{key}". {nearest(key, (*LISTS, "defaults"))}'
            )
        parts.append((file, part))
    lists: dict[str, list[Any]] = {}
    for file, part in parts:
        defaults = merged(shared, _mapping(part.get("defaults", {}), file))
        for key in (key for key in LISTS if key in part):
            if not isinstance(entries := part[key] or [], list):
                raise InputError(f"{file}: `{key}` must be a list.")
            lists.setdefault(key, []).extend(
                merged(defaults, one) if key == "monitors" else one for one in entries
            )
    return values | lists


def merged(defaults: Any, own: Any) -> Any:
    """Mappings are merged key by key, unless they are plugins of two types. Anything else is replaced.

    >>> merged({"a": {"type": "x", "b": 1}, "c": {"d": 1}}, {"a": {"type": "y"}, "c": {"e": 2}})
    {'a': {'type': 'y'}, 'c': {'d': 1, 'e': 2}}
    """
    if not (isinstance(defaults, dict) and isinstance(own, dict)):
        return own
    if "type" in own and defaults.get("type", own["type"]) != own["type"]:
        return own
    return defaults | {key: merged(defaults.get(key), value) for key, value in own.items()}


def _mapping(defaults: Any, file: Path) -> dict[str, Any]:
    if not isinstance(defaults, dict | None):
        raise InputError(f"{file}: `defaults` must hold a monitor's settings, such as `window: 1d`.")
    return defaults or {}


def _matching(pattern: str, path: Path) -> list[Path]:
    """A pattern that matches nothing would silently leave monitors out."""
    folder = path.resolve().parent
    names = glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 - it may be absolute.
    found = [(folder / name).resolve() for name in sorted(names)]
    if not (found := [file for file in found if file != path.resolve()]):
        raise InputError(f'{path}: `include` has "{pattern}", which matches no file.')
    return found
