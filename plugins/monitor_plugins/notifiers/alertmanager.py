"""Alertmanager's v2 API."""

import json
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import Field, SecretStr

from monitor.contracts import HttpUrl, Message, Notifier
from monitor_plugins.notifiers.posting import post_json

# An alert outlives its last repeat by this long, so that a restart of the daemon pages nobody twice.
GRACE = timedelta(minutes=30)
TEST_LASTS = timedelta(minutes=2)


class Alertmanager(Notifier, frozen=True):
    """Labels are an alert's identity, so whatever can change goes in the annotations."""

    # Alertmanager forgets its alerts when it restarts.
    repeat_every = timedelta(seconds=30)

    url: HttpUrl
    labels: dict[Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")], str] = {}
    headers: dict[str, SecretStr] = {}

    def send(self, message: Message) -> None:
        now, incident = datetime.now(UTC), message.incident
        alert: dict[str, Any] = {
            "labels": self.labels | {"alertname": "ShapleyMonitorNotice", "severity": "info"},
            "annotations": {"summary": message.title, "description": message.text},
            "endsAt": (now + TEST_LASTS).isoformat(),
            "generatorURL": message.link,
        }
        if incident:
            identity = {
                "alertname": "ShapleyMonitorIncident",
                "monitor": incident.monitor,
                "check": incident.check,
                "severity": incident.severity,
                "incident": str(incident.id),
                "feature": message.feature,
                "segment": incident.segment,
            }
            alert["labels"] = self.labels | {name: value for name, value in identity.items() if value}
            alert["annotations"] |= {
                "onset": incident.onset.isoformat(),
                "culprits": json.dumps(incident.to_json()["culprits"], ensure_ascii=False),
                "link": message.link,
            }
            if incident.acknowledged:
                alert["annotations"]["acknowledged"] = incident.acknowledged.isoformat()
            alert["startsAt"] = min(incident.detected, now).isoformat()
            alert["endsAt"] = (now + GRACE if message.event == "opened" else now).isoformat()
        address = self.url.get_secret_value().rstrip("/").removesuffix("/api/v2/alerts")
        post_json(f"{address}/api/v2/alerts", json.dumps([alert]).encode(), {**self.headers})
