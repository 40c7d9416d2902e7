"""The default notifier."""

import logging

from monitor.contracts import Message, Notifier

log = logging.getLogger("monitor.incidents")


class Log(Notifier, frozen=True):
    """Writes each message to the daemon's log."""

    def send(self, message: Message) -> None:
        level = logging.WARNING if message.event == "opened" else logging.INFO
        log.log(level, "%s - %s %s", message.title, message.text, message.link)
