"""What surrounds a monitor's pages: the tabs, the choices of range, version and segment, and links."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import quote, urlencode

from monitor.config.registry import plugin_class
from monitor.core.data.windowing import DAY
from monitor.core.errors import InputError
from monitor.core.incidents import Incident
from monitor.reports.building import section_names
from monitor.reports.scope import Dates, Scope
from monitor.reports.view_loader import Viewer
from monitor.store import windows
from monitor.web.selection import Selection

RANGES = ("1d", "7d", "30d", "90d", "365d", "all")
QUESTIONS = {
    "How is it doing?": ("summary", "incidents", "performance", "degradation"),
    "What changed?": ("loss_attribution", "drift", "data_quality", "correlations"),
    "Where is it wrong?": ("breakdown", "residuals", "cohorts", "fairness"),
    "How does it decide?": (
        "shap_summary",
        "importance",
        "dependence",
        "partial_dependence",
        "surrogate",
        "local",
    ),
    "Is it the right model?": ("comparison", "sensitivity", "model_card"),
}
# Segments that had rows in this many of the newest windows are offered.
RECENT_WINDOWS = 30


def links(viewer: Viewer, query: Mapping[str, Any]) -> dict[str, Any]:
    """For any page of a monitor. A feature's name leads to `feature_link` and that name."""
    base, kept = f"/monitors/{quote(viewer.job.name)}", urlencode(query)
    return {
        "name": viewer.job.name,
        "base": base,
        "query": kept and f"?{kept}",
        "features": viewer.features(),
        "feature_link": f"{base}/feature?{kept and kept + '&'}feature=",
        "step": "date" if viewer.job.settings.window >= DAY else "datetime-local",
    }


def frame(
    viewer: Viewer, chosen: Selection, scope: Scope, incident: Incident | None = None
) -> dict[str, Any]:
    query = {"incident": incident.id} if incident else chosen.query()
    ranges = dict.fromkeys([*RANGES, *filter(None, [chosen.length])])
    dates = [*_written(viewer, scope.dates), *_written(viewer, scope.against)]
    return links(viewer, query) | {
        "tabs": _tabs(),
        "incident": incident,
        "chosen": chosen,
        "ranges": list(ranges),
        "dates": dict(zip(("from", "to", "against_from", "against_to"), dates, strict=True)),
        "choices": {
            "version": (viewer.versions(), chosen.version),
            "segment": (_segments(viewer, chosen.segment), chosen.segment),
            "class": (viewer.classes(), chosen.focus),
        },
    }


def _written(viewer: Viewer, dates: Dates) -> list[str]:
    """As the browser's pickers take them."""
    settings, (start, end) = viewer.job.settings, dates
    whole_days = settings.window >= DAY
    form = "%Y-%m-%d" if whole_days else "%Y-%m-%dT%H:%M"
    ends = start, end and end - timedelta(seconds=whole_days)
    return [time.astimezone(settings.timezone).strftime(form) if time else "" for time in ends]


def _tabs() -> dict[str, dict[str, str]]:
    """By question, each section's title. Plugins' sections come last."""
    grouped = {name for names in QUESTIONS.values() for name in names}
    groups = QUESTIONS | {"More": tuple(name for name in section_names() if name not in grouped)}
    return {question: {name: _title(name) for name in names} for question, names in groups.items() if names}


def _title(section: str) -> str:
    try:
        return plugin_class("sections", section).title
    except InputError:  # Its own page says what is wrong with it.
        return section


def _segments(viewer: Viewer, chosen: str) -> list[str]:
    if not (viewer.job.group_columns and viewer.spans):
        return []
    since = viewer.spans[-1].last - RECENT_WINDOWS * viewer.job.settings.window
    with viewer.db.read() as connection:
        found = windows.segment_names(connection, [span.id for span in viewer.spans], since)
    return list(dict.fromkeys([*found, *filter(None, [chosen])]))
