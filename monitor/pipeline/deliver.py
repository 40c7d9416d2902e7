"""From the outbox to the notifiers."""

import logging
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from sqlalchemy import Row

from monitor.contracts import Attachment, DeliveryError, Message, Notifier
from monitor.core.errors import describe
from monitor.core.incidents import SEVERITIES, Incident
from monitor.pipeline import grouping
from monitor.reports import records
from monitor.runtime.timeouts import in_background
from monitor.store import incidents, outbox
from monitor.store.database import Database

SEND_SECONDS = 60
LISTED_MONITORS = 10
FIRST_RETRY = timedelta(seconds=2)
LONGEST_RETRY = timedelta(minutes=5)
log = logging.getLogger(__name__)


def deliver(db: Database, notifiers: Mapping[str, Notifier], url: str, retry_now: bool = False) -> None:
    """Send what is due. Each notifier has its own thread. One that another call is using is skipped."""
    with db.read() as connection:
        names = outbox.notifiers_due(connection, None if retry_now else datetime.now(UTC)) & notifiers.keys()
    if names:
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(lambda name: _deliver_to(db, name, notifiers[name], url, retry_now), names))


def _deliver_to(db: Database, name: str, notifier: Notifier, url: str, retry_now: bool) -> None:
    with db.exclusive(f"notifier {name}") as locked:
        if locked is None:
            return
        with locked.read() as connection:
            rows = outbox.pending(connection, name)
        lost, is_up = 0.0, False
        for row in sorted(rows, key=_urgency):
            if row.due > datetime.now(UTC) and not ((retry_now or is_up) and row.attempts):
                continue
            if row.incident_id:
                message = _about_incident(locked, row, url, notifier.groups_alerts, gather=not retry_now)
            else:
                message = _about_report(row)
            if message is None:
                continue
            started = time.monotonic()
            if _send(locked, row, notifier, message):
                is_up = True  # So what failed need not wait.
            else:
                lost += time.monotonic() - started
            # A failure may be one message's own, so the next is tried, until time-outs show that it is down.
            if lost >= SEND_SECONDS:
                break


def _urgency(row: Row[Any]) -> tuple[bool, int, int, int]:
    """An ending follows its opening, a message that keeps failing blocks no other, and pages go first."""
    severity = row.content["labels"]["severity"] if row.event == "opened" else "info"
    return row.event == "resolved", row.attempts, -SEVERITIES.index(severity), row.id


def _about_report(row: Row[Any]) -> Message:
    content = row.content
    texts = content["title"], content["text"], content["link"]
    return Message("report", row.message_id, *texts, attachment=Attachment(content["file"], row.attachment))


def _about_incident(db: Database, row: Row[Any], url: str, one_each: bool, gather: bool) -> Message | None:
    """None if the message must wait, or has lost its point and is dropped.

    A receiver that groups alerts gets `one_each` for a fault in several monitors. Others get one for all.
    """
    with db.read() as connection:
        incident = incidents.get(connection, row.incident_id)
        opening = outbox.opening(connection, row.incident_id, row.notifier)
        assert opening is not None
        lasting = grouping.joined(connection, row.notifier, incident)
        is_gathering = gather and row.event == "opened" and grouping.is_gathering(connection, row, incident)
    if row.event == "resolved":
        wait = bool(lasting) or (not opening.sent and opening.due is not None)
        pointless = not opening.sent
    elif incident.resolved and not lasting:
        wait = False
        pointless = bool(opening.sent) or incident.is_silenced(incident.resolved)
    else:
        wait = is_gathering or incident.is_silenced(datetime.now(UTC))
        pointless = opening.due is None  # Another message has just taken it in.

    if wait:
        return None
    if pointless:
        with db.write() as connection:
            outbox.change(connection, row.id, due=None)
        return None
    message = compose(row.event, row.message_id, incident, url, row.content["labels"])
    if row.event == "opened":
        with db.write() as connection:
            if not (one_each or row.sent) and grouping.join(connection, row, incident):
                return None
            others = [one for one, _ in grouping.same_fault(connection, row.notifier, incident)]
        return replace(_of_several(message, others, url), replaces=row.content.get("replaces", {}))
    with db.read() as connection:
        return replace(
            message, text=f"{message.text} {records.latest_loss(connection, row.monitor_id)}".strip()
        )


def _of_several(message: Message, others: Sequence[Incident], url: str) -> Message:
    incident = message.incident
    if not (others and incident):
        return message
    count = len({incident.monitor, *(one.monitor for one in others)})
    title = f'[{message.labels["severity"]}] "{incident.feature}" broke in {count} models'
    rest = [f"{one.monitor} ({url}/incidents/{one.id})" for one in others]
    also = ", ".join(rest[:LISTED_MONITORS]) + " and more" * (len(rest) > LISTED_MONITORS)
    text = f"In {incident.monitor}: {message.text} Also in {also}."
    return replace(message, title=title, text=text, others=others)


def compose(
    event: Literal["opened", "resolved"],
    message_id: str,
    incident: Incident,
    url: str,
    labels: Mapping[str, str],
) -> Message:
    subjects = {
        "outcome": "the outcomes have changed",
        "model": f"version {incident.version or 'in use'} is worse",
    }
    subject = (
        f'"{incident.feature}"'
        if incident.feature
        else subjects.get(incident.cause or "") or incident.check.replace("_", " ")
    )
    if incident.segment:
        subject += f" in {incident.segment}"
    title, text = f"[{incident.severity}] {incident.monitor}: {subject}", incident.summary
    if event == "resolved":
        title, text = (
            f"[resolved] {incident.monitor}: {subject}",
            f"{str(incident.resolution).title()}: {text}",
        )
    link = f"{url}/incidents/{incident.id}"
    return Message(event, message_id, title, text, link, incident, labels["feature"], labels=labels)


def send_now(notifier: Notifier, message: Message) -> None:
    """One attempt, under the daemon's time limit."""
    list(in_background(map(notifier.send, [message]), SEND_SECONDS))


def _send(db: Database, row: Row[Any], notifier: Notifier, message: Message) -> bool:
    """Returns whether it arrived."""
    try:
        send_now(notifier, message)
    except Exception as error:
        permanent = isinstance(error, DeliveryError) and error.permanent
        outlook = "Giving up on this message" if permanent else "It will be tried again"
        log.error("Notifier %s failed: %s. %s.", row.notifier, describe(error).rstrip("."), outlook)
        wait = min(FIRST_RETRY * 2 ** min(row.attempts, 20), notifier.repeat_every or LONGEST_RETRY)
        due = None if permanent else datetime.now(UTC) + wait
        with db.write() as connection:
            outbox.change(connection, row.id, due=due, attempts=row.attempts + 1, error=describe(error))
        return False

    now = datetime.now(UTC)
    due = now + notifier.repeat_every if notifier.repeat_every and row.event == "opened" else None
    # Recorded after sending, so that a crash in between repeats a message and does not lose it.
    with db.write() as connection:
        outbox.change(connection, row.id, due=due, sent=now, attempts=0, error=None, attachment=None)
    return True
