"""Findings, incidents, and the one function that turns the first into the second."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")
Resolution = Literal["recovered", "accepted", "superseded"]


@dataclass(frozen=True)
class Culprit:
    feature: str
    loss_change: float | None = None  # rise in its mean contribution to the loss, if labels show one


@dataclass(frozen=True)
class Finding:
    """`key` is the identity: findings of one check with the same key are the same incident."""

    key: str
    severity: Severity
    summary: str
    onset: datetime  # start of the first changed window
    culprits: Sequence[Culprit] = ()  # most likely first
    segment: str | None = None
    evidence: dict[str, Any] = field(default_factory=dict)  # JSON values

    @property
    def feature(self) -> str:
        return self.culprits[0].feature if self.culprits else ""

    @property
    def loss_change(self) -> float | None:
        return self.culprits[0].loss_change if self.culprits else None

    def checked(self) -> "Finding":
        """As it will be stored. Raises, while the check is running, if it could not be."""
        if self.severity not in SEVERITIES or self.onset.tzinfo is None:
            raise ValueError("a finding needs a known severity, and an onset with a time zone")
        plain = [self.evidence, [vars(culprit) for culprit in self.culprits]]
        text = json.dumps(plain, default=lambda value: value.tolist())
        evidence, culprits = json.loads(text, parse_constant=lambda name: None)
        return replace(self, evidence=evidence, culprits=[Culprit(**fields) for fields in culprits])


@dataclass(frozen=True, kw_only=True)
class Incident(Finding):
    id: int = 0  # until it is stored
    monitor: str
    series_id: int | None
    version: str | None = None  # of that series; set once it is stored
    check: str
    detected: datetime  # end of the window that raised it
    last_seen: datetime
    resolved: datetime | None = None
    resolution: Resolution | None = None
    acknowledged: datetime | None = None
    silenced_until: datetime | None = None

    @property
    def state(self) -> str:
        return "resolved" if self.resolved else "open"

    @property
    def sentence(self) -> str:
        return f"Version {self.version}: {self.summary}" if self.version else self.summary

    def is_silenced(self, time: datetime) -> bool:
        return self.silenced_until is not None and time < self.silenced_until

    def as_finding(self) -> Finding:
        """For a check that has nothing new to say and wants the incident kept open."""
        return Finding(**{name: getattr(self, name) for name in Finding.__dataclass_fields__})

    def to_json(self) -> dict[str, Any]:
        times = ("onset", "detected", "resolved", "acknowledged", "silenced_until")
        plain = ("id", "monitor", "check", "severity", "state", "version", "segment", "summary", "resolution")
        return {
            **{name: getattr(self, name) for name in plain},
            **{name: (time := getattr(self, name)) and time.isoformat() for name in times},
            "culprits": [vars(culprit) for culprit in self.culprits],
            "evidence": self.evidence,
        }


def is_past(incidents: Sequence[Incident], check: str, now: datetime) -> bool:
    """Whether an incident already covers this time, so that judging it again would repeat it.

    Windows are judged again when late data changes them.
    """
    return any(
        now < incident.last_seen if not incident.resolved else incident.onset < now <= _end_in_data(incident)
        for incident in incidents
        if incident.check == check
    )


def _end_in_data(incident: Incident) -> datetime:
    # People accept by the clock, which can be far ahead of the data.
    recovered = incident.resolution == "recovered"
    return incident.resolved if recovered and incident.resolved else incident.last_seen


def advance(
    incidents: Sequence[Incident],
    findings: Sequence[Finding],
    now: datetime,
    *,
    monitor: str,
    series_id: int | None,
    check: str,
) -> list[Incident]:
    """All `incidents` of a series, after one check reported `findings` as of `now`."""
    unmatched = {finding.key: finding for finding in findings}
    result = []
    for incident in incidents:
        if incident.check == check and not incident.resolved:
            finding = unmatched.pop(incident.key, None)
            if finding is None:
                incident = replace(incident, resolved=now, resolution="recovered")
            else:
                # Receivers know an alert by its labels, of which severity is one.
                fields: dict[str, Any] = vars(finding) | {"severity": incident.severity, "last_seen": now}
                incident = replace(incident, **fields)
        result.append(incident)
    where: dict[str, Any] = {"monitor": monitor, "series_id": series_id, "check": check}
    opened = [Incident(**vars(f), **where, detected=now, last_seen=now) for f in unmatched.values()]
    return result + opened


def not_accepted(
    findings: Sequence[Finding], incidents: Sequence[Incident], horizon: datetime
) -> list[Finding]:
    """Drop findings that have gone on since someone accepted them, or since `horizon`."""
    accepted = {i.key: i.last_seen for i in incidents if i.resolution == "accepted"}
    return [f for f in findings if f.key not in accepted or f.onset > max(accepted[f.key], horizon)]
