"""From incidents to the outbox, and from the outbox to notifiers."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Row

from monitor.contracts import Attachment, DeliveryError, Message, Notifier
from monitor.core.errors import describe
from monitor.core.incidents import SEVERITIES, Incident
from monitor.settings import NotifySettings
from monitor.store import incidents, outbox
from monitor.store.database import Database
from monitor.timeouts import in_background

SEND_SECONDS = 60
FIRST_RETRY, LONGEST_RETRY = timedelta(seconds=2), timedelta(minutes=5)

log = logging.getLogger(__name__)


def announce(monitor: int, db: Database, routes: Mapping[str, NotifySettings]) -> None:
    """Queue each open incident, once per notifier. Those that a backlog has ended are never sent."""
    with db.read() as connection:
        news = [
            (incident, name)
            for incident in incidents.find(connection, monitor, only_open=True)
            for name, route in routes.items()
            if _takes(route, incident) and not outbox.has_opening(connection, incident.id, name)
        ]
    if not news:
        return
    with db.write() as connection:
        for incident, name in news:
            # The culprit is fixed here, since a receiver's labels must not change afterwards.
            message = {"incident_id": incident.id, "content": {"feature": incident.feature}}
            outbox.enqueue(connection, monitor, notifier=name, event="opened", **message)


def _takes(route: NotifySettings, incident: Incident) -> bool:
    severe = SEVERITIES.index(incident.severity) >= SEVERITIES.index(route.min_severity)
    return severe and (route.monitors is None or incident.monitor in route.monitors)


def deliver(db: Database, notifiers: Mapping[str, Notifier], url: str, retry_now: bool = False) -> None:
    """Send what is due. Each notifier has its own thread, so one that hangs delays no other."""
    with db.read() as connection:
        now, rows = datetime.now(UTC), outbox.pending(connection)
    names = {row.notifier for row in rows if row.due <= now or retry_now} & notifiers.keys()
    if names:
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(lambda name: _deliver_to(db, name, notifiers[name], url, retry_now), names))


def _deliver_to(db: Database, name: str, notifier: Notifier, url: str, retry_now: bool) -> None:
    with db.exclusive(f"notifier {name}") as locked:
        if locked is None:
            return
        with locked.read() as connection:
            rows = [row for row in outbox.pending(connection) if row.notifier == name]
        for row, message in _due(locked, rows, url, retry_now):
            if not _send(locked, row, notifier, message):
                break  # It is down; the rest would only wait for their own time-outs.


def _due(
    db: Database, rows: Sequence[Row[Any]], url: str, retry_now: bool
) -> Iterator[tuple[Row[Any], Message]]:
    held_back: set[int] = set()  # Incidents whose opening must go out before their ending.
    for row in rows:
        now = datetime.now(UTC)
        if row.incident_id in held_back or (row.due > now and not (retry_now and row.attempts)):
            held_back |= {row.incident_id} if row.incident_id and not row.sent else set()
            continue
        if row.incident_id is None:
            attachment = Attachment(row.content["file"], row.attachment)
            texts = (row.content[key] for key in ("title", "text", "link"))
            yield row, replace(Message("report", row.message_id, *texts), attachment=attachment)
            continue
        with db.read() as connection:
            incident = incidents.get(connection, row.incident_id)
            told = outbox.was_sent(connection, row.incident_id, row.notifier)
        silenced = incident.silenced_until and incident.silenced_until > (incident.resolved or now)
        if row.event == "opened" and silenced and not incident.resolved:
            continue
        if (incident.resolved and (told or silenced)) if row.event == "opened" else not told:
            with db.write() as connection:
                outbox.change(connection, row.id, due=None)
            continue
        yield row, compose(row.event, row.message_id, incident, row.content["feature"], url)


def compose(event: Any, message_id: str, incident: Incident, feature: str, url: str) -> Message:
    subject = f'"{incident.feature}"' if incident.feature else incident.check.replace("_", " ")
    subject += f" in {incident.segment}" if incident.segment else ""
    state = incident.severity if event == "opened" else "resolved"
    text = (
        incident.summary if event == "opened" else f"{str(incident.resolution).title()}: {incident.summary}"
    )
    link = f"{url}/incidents/{incident.id}"
    title = f"[{state}] {incident.monitor}: {subject}"
    return Message(event, message_id, title, text, link, incident, feature)


def send_now(notifier: Notifier, message: Message) -> None:
    """One attempt, under the daemon's time limit."""
    list(in_background((notifier.send(one) for one in [message]), SEND_SECONDS))


def _send(db: Database, row: Row[Any], notifier: Notifier, message: Message) -> bool:
    """Returns False if the notifier seems to be down."""
    values: dict[str, Any]
    try:
        send_now(notifier, message)
    except Exception as error:
        permanent = isinstance(error, DeliveryError) and error.permanent
        wait = min(FIRST_RETRY * 2 ** min(row.attempts, 20), notifier.repeat_every or LONGEST_RETRY)
        due = None if permanent else datetime.now(UTC) + wait
        values = {"due": due, "attempts": row.attempts + 1, "error": describe(error)}
        outlook = "Giving up on this message" if permanent else "It will be tried again"
        log.error("Notifier %s failed: %s. %s.", row.notifier, describe(error).rstrip("."), outlook)
    else:
        now, repeat = datetime.now(UTC), row.event == "opened" and notifier.repeat_every
        values = {"due": now + repeat if repeat else None, "sent": now, "attempts": 0, "error": None}
        values["attachment"] = None
    # Recorded after sending, so that a crash in between repeats a message and does not lose it.
    with db.write() as connection:
        outbox.change(connection, row.id, **values)
    return not (values["error"] and values["due"])
