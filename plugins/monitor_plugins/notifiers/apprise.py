"""Slack, Teams, PagerDuty, e-mail and the many other services that Apprise knows."""

import re
import tempfile
from pathlib import Path

from pydantic import Field, SecretStr, field_validator

from monitor.contracts import DeliveryError, Message, Notifier, require

KINDS = {"critical": "failure", "warning": "warning", "info": "info"}


class Apprise(Notifier, frozen=True):
    """One service per notifier, so that a retry never repeats a message on another."""

    url: SecretStr = Field(description="An Apprise URL, such as `slack://...` or `mailto://...`.")

    @field_validator("url")
    @classmethod
    def _known_service(cls, url: SecretStr) -> SecretStr:
        if not require("apprise", "apprise").Apprise().add(url.get_secret_value()):
            raise ValueError("Apprise does not understand this URL; see its list of services")
        return url

    def send(self, message: Message) -> None:
        apprise, kind = require("apprise", "apprise"), "info"
        if message.incident:
            kind = KINDS[message.incident.severity] if message.event == "opened" else "success"
        with tempfile.TemporaryDirectory() as folder:
            attach = None
            if message.attachment:
                (attach := Path(folder, message.attachment.name)).write_bytes(message.attachment.content)
            sent = apprise.Apprise(self.url.get_secret_value()).notify(
                title=" ".join(_inert(message.title).split()),
                body=f"{_inert(message.text)}\n{message.link}",
                notify_type=kind,
                body_format="text",
                attach=attach and str(attach),
            )
        if not sent:
            raise DeliveryError("the service did not take the message")


def _inert(text: str) -> str:
    """Chat services act on mentions, tags and links; an invisible space leaves them as text."""
    return re.sub(r"([@<\]])", "\\1\u200b", text)
