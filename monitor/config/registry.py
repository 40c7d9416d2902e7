"""Finds plugins through entry points. The built-in ones register as third-party ones do."""

import logging
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any

from monitor.core.errors import InputError, nearest

if TYPE_CHECKING:
    from monitor.contracts import ModelContext, Task
    from monitor.core.model import Model

KINDS = ("sources", "models", "checks", "notifiers", "sections")

log = logging.getLogger(__name__)


@cache
def installed(kind: str) -> dict[str, EntryPoint]:
    points = entry_points(group=f"shapley_monitor.{kind}")
    return {point.name: point for point in sorted(points, key=lambda point: point.name)}


def plugin_class(kind: str, name: str) -> Any:
    if name not in installed(kind):
        raise InputError(f'No plugin "{name}" among the {kind}. {nearest(name, installed(kind))}')
    try:
        return installed(kind)[name].load()
    except Exception as error:
        raise InputError(f'The plugin "{name}" failed to load: {error!r}') from error


def model_context(task: "Task | None") -> "ModelContext":
    from monitor.contracts import ModelContext
    from monitor.core.attribution.black_box import adopt_black_box
    from monitor.core.model import Model

    def adopt(fitted: object) -> "Model":
        if isinstance(fitted, Model):
            return fitted
        for name in installed("models"):
            try:
                loader = plugin_class("models", name)
            except InputError as error:
                log.warning("%s", error)
                continue
            model: Model | None = loader.adopt(fitted, context)
            if model is not None:
                return model
        return adopt_black_box(fitted, task)

    context = ModelContext(task, adopt)
    return context
