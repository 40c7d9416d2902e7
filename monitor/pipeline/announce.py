"""Puts open incidents in the outbox, once per notifier. Those that a backlog has ended are never sent."""

from collections.abc import Mapping

from monitor.config.settings import NotifySettings
from monitor.core.incidents import SEVERITIES, Incident
from monitor.store import incidents, outbox
from monitor.store.monitor_store import MonitorStore


def announce(store: MonitorStore, routes: Mapping[str, NotifySettings]) -> None:
    with store.read() as connection:
        news = [
            (incident, name)
            for incident in incidents.find(connection, store.id, state="open")
            for name, route in routes.items()
            if _takes(route, incident) and outbox.opening(connection, incident.id, name) is None
        ]
    if not news:
        return
    with store.write() as connection:
        for incident, name in news:
            # The culprit is fixed here, since a receiver's labels must not change afterwards.
            content = {"feature": incident.feature}
            outbox.enqueue(connection, store.id, name, "opened", content, incident_id=incident.id)


def _takes(route: NotifySettings, incident: Incident) -> bool:
    severe = SEVERITIES.index(incident.severity) >= SEVERITIES.index(route.min_severity)
    return severe and (route.monitors is None or incident.monitor in route.monitors)
