"""Signed JSON to any URL. The format is in docs/alerting.md."""

import base64
import hmac
import json
import time

from pydantic import Field, SecretStr

from monitor.contracts import HttpUrl, Message, Notifier
from monitor_plugins.notifiers.posting import post_json


class Webhook(Notifier, frozen=True):
    url: HttpUrl
    secret: SecretStr | None = Field(None, description="Signs each request with HMAC-SHA256.")
    headers: dict[str, SecretStr] = {}

    def send(self, message: Message) -> None:
        fields = {name: getattr(message, name) for name in ("id", "event", "title", "text", "link")}
        fields["incident"] = message.incident and message.incident.to_json()
        fields |= {"labels": dict(message.labels), "others": [one.to_json() for one in message.others]}
        if message.attachment:
            content = base64.b64encode(message.attachment.content).decode()
            fields["attachment"] = {"name": message.attachment.name, "base64": content}
        body = json.dumps(fields, allow_nan=False).encode()
        now = str(int(time.time()))
        headers: dict[str, SecretStr | str] = {**self.headers, "X-Monitor-Timestamp": now}
        if self.secret:
            # The time is signed too, so that a receiver can refuse a recorded request.
            key = self.secret.get_secret_value().encode()
            signed = f"{now}.".encode() + body
            headers["X-Monitor-Signature"] = "sha256=" + hmac.digest(key, signed, "sha256").hex()
        post_json(self.url.get_secret_value(), body, headers)
