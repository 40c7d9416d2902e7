"""Puts open incidents in the outbox, once per notifier, and again if a warning becomes a page.

Those that a backlog has ended are never sent.
"""

from collections.abc import Mapping

from monitor.config.settings import MonitorSettings, NotifySettings
from monitor.core.incidents import Incident, Severity, graver
from monitor.store import incidents, outbox
from monitor.store.monitor_store import MonitorStore


def announce(store: MonitorStore, settings: MonitorSettings, routes: Mapping[str, NotifySettings]) -> None:
    with store.read() as connection:
        told = [
            (incident, name, outbox.opening(connection, incident.id, name))
            for incident in incidents.find(connection, store.id, state="open")
            for name, route in routes.items()
            if route.covers(settings) and graver(incident.severity, route.min_severity) == incident.severity
        ]
    news = [
        (one, name, row)
        for one, name, row in told
        if row is None or _is_graver(one, row.content["labels"]["severity"])
    ]
    if not news:
        return
    with store.write() as connection:
        for incident, name, row in news:
            # Fixed here, since a receiver's labels must not change afterwards.
            content = {
                "labels": {
                    **settings.tags,
                    "check": incident.check,
                    "severity": incident.severity,
                    "feature": incident.feature,
                }
            }
            if row is None:
                outbox.enqueue(connection, store.id, name, "opened", content, incident_id=incident.id)
            else:  # Whoever silenced a warning did not know that it would become a page.
                outbox.renew(connection, row.id, content | {"replaces": row.content["labels"]})
                incidents.change(connection, incident.id, silenced_until=None, acknowledged=None)


def _is_graver(incident: Incident, announced: Severity) -> bool:
    return graver(incident.severity, announced) != announced
