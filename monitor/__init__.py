"""Shapley Monitor: names the feature behind a rise in a model's loss."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monitor.analysis import analyze
    from monitor.core.errors import InputError
    from monitor.core.stats.change_points import change_points
    from monitor.explainer import LossExplainer
    from monitor.gate.judging import judge

__all__ = ["InputError", "LossExplainer", "analyze", "change_points", "judge"]

# Imported on first use, so that the command line starts without numba and pandas.
_HOMES = {
    "InputError": "monitor.core.errors",
    "LossExplainer": "monitor.explainer",
    "analyze": "monitor.analysis",
    "change_points": "monitor.core.stats.change_points",
    "judge": "monitor.gate.judging",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'monitor' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
