"""Findings, incidents, and how the first become the second."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")
Resolution = Literal["recovered", "accepted", "superseded", "withdrawn"]
Cause = Literal["input", "outcome", "model"]


@dataclass(frozen=True)
class Culprit:
    feature: str
    loss_change: float | None = None  # what undoing its fault would save of the mean loss
    diagnosis: dict[str, Any] | None = None


@dataclass(frozen=True)
class Impact:
    """What a fault has done to the served predictions since its onset."""

    loss_change: float | None = None
    estimated: bool = False  # with no labels
    wrong_decisions: int | None = None
    cost: float | None = None
    where: Sequence[dict[str, Any]] = ()  # conditions that the rows which bear the harm all meet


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
    # It may be a mere sign of a fault that has an incident. It is then listed there, and sends nothing.
    symptom: bool = False

    @property
    def feature(self) -> str:
        return self.culprits[0].feature if self.culprits else ""

    def checked(self) -> Any:
        """As it will be stored. Raises, inside the check's own turn, if it could not be."""
        if self.severity not in SEVERITIES or self.onset.tzinfo is None:
            raise ValueError("a finding needs a known severity, and an onset with a time zone")
        plain = [self.evidence, [vars(culprit) for culprit in self.culprits]]
        text = json.dumps(plain, default=lambda value: value.tolist())
        evidence, culprits = json.loads(text, parse_constant=lambda name: None)
        return replace(self, evidence=evidence, culprits=[Culprit(**culprit) for culprit in culprits])


@dataclass(frozen=True, kw_only=True)
class Incident(Finding):
    detected: datetime  # end of the window that raised it
    last_seen: datetime
    id: int = 0  # until it is stored
    monitor: str = ""
    check: str = ""
    series_id: int | None = None  # that served when it was raised; None for checks that go by the clock
    version: str | None = None
    cause: Cause | None = None  # only a fault has one
    impact: Impact = Impact()
    symptoms: dict[str, str] = field(default_factory=dict)  # summaries of other checks' findings, by key
    resolved: datetime | None = None
    resolution: Resolution | None = None
    acknowledged: datetime | None = None
    silenced_until: datetime | None = None
    answers: Sequence[dict[str, str]] = ()  # people's, oldest first, each with `time`, `answer` and `note`

    @property
    def state(self) -> str:
        return "resolved" if self.resolved else "open"

    @property
    def loss_change(self) -> float | None:
        return self.impact.loss_change if self.cause or not self.culprits else self.culprits[0].loss_change

    @property
    def headline(self) -> str:
        if self.cause == "input":
            return f"{self.feature} {'broke' if self.resolved else 'is broken'}"
        if self.cause == "model":
            return f"Version {self.version} is worse" if self.version else "The new model is worse"
        if self.cause == "outcome":
            return "The outcomes have changed"
        return self.check.replace("_", " ").capitalize() + (self.feature and f": {self.feature}")

    def is_silenced(self, time: datetime) -> bool:
        return self.silenced_until is not None and time < self.silenced_until

    def as_finding(self) -> Finding:
        """For a check that has nothing new to report and wants the incident kept open."""
        return Finding(**{name: getattr(self, name) for name in Finding.__dataclass_fields__})

    def as_of(self, now: datetime) -> "Incident":
        """Open, if it ended later. Labels are judged behind the newest rows."""
        return replace(self, resolved=None, resolution=None) if now < self.end_in_data else self

    @property
    def end_in_data(self) -> datetime:
        # People accept by the clock, which can be far ahead of the data.
        return self.resolved if self.resolved and self.resolution != "accepted" else self.last_seen

    @property
    def is_false_alarm(self) -> bool:
        return any(one["answer"] == "false alarm" for one in self.answers)

    @property
    def measured_until(self) -> datetime:
        """The end of the windows that its figures are of."""
        until = self.evidence.get("until") if self.cause else None
        return datetime.fromisoformat(until) if until else self.last_seen

    def to_json(self) -> dict[str, Any]:
        times = ("onset", "detected", "resolved", "acknowledged", "silenced_until")
        plain = (
            "id",
            "monitor",
            "check",
            "severity",
            "state",
            "version",
            "segment",
            "summary",
            "resolution",
            "cause",
        )
        return {
            **{name: getattr(self, name) for name in plain},
            **{name: (time := getattr(self, name)) and time.isoformat() for name in times},
            **vars(self.impact),
            "loss_change": self.loss_change,
            "where": list(self.impact.where),
            "culprits": [vars(culprit) for culprit in self.culprits],
            "symptoms": list(self.symptoms.values()),
            "answers": list(self.answers),
            "evidence": self.evidence,
        }


def graver(first: Severity, second: Severity) -> Severity:
    return max(first, second, key=SEVERITIES.index)


def is_past(incidents: Sequence[Incident], check: str, now: datetime) -> bool:
    """Whether an incident already covers this time, so that judging it again would repeat it.

    Windows are judged again when late data changes them.
    """
    return any(
        incident.onset < now <= incident.end_in_data if incident.resolved else now < incident.last_seen
        for incident in incidents
        if incident.check == check
    )


def advance(
    incidents: Sequence[Incident], findings: Sequence[Finding], now: datetime, **origin: Any
) -> list[Incident]:
    """All `incidents`, after one check reported `findings` as of `now`. `origin` names the `check`."""
    unmatched = {finding.key: finding for finding in findings}
    result = []
    for incident in incidents:
        if incident.check == origin["check"] and not incident.resolved:
            finding = unmatched.pop(incident.key, None)
            if finding is None:
                incident = replace(incident, resolved=now, resolution="recovered")
            else:
                severity = graver(incident.severity, finding.severity)
                fields: dict[str, Any] = vars(finding) | {"severity": severity, "last_seen": now}
                incident = replace(incident, **fields)
        result.append(incident)
    return result + [Incident(**vars(f), **origin, detected=now, last_seen=now) for f in unmatched.values()]


def revise(incidents: Sequence[Incident], changed: Sequence[Incident], **origin: Any) -> list[Incident]:
    """All `incidents`, after a stateful check gave those that it `changed`, whether open or ended."""
    unmatched = {incident.key: incident for incident in changed}
    result = []
    for old in incidents:
        new = unmatched.pop(old.key, None) if old.check == origin["check"] else None
        if new and old.resolution != "accepted":
            kept = (
                "id",
                "monitor",
                "check",
                "series_id",
                "symptoms",
                "acknowledged",
                "silenced_until",
                "answers",
            )
            fields = {name: getattr(old, name) for name in kept}
            old = replace(
                new, **fields, version=new.version or old.version, detected=min(old.detected, new.detected)
            )
        result.append(old)
    version = origin.pop("version", None)
    return result + [replace(new, **origin, version=new.version or version) for new in unmatched.values()]


def not_accepted(
    findings: Sequence[Finding], incidents: Sequence[Incident], horizon: datetime
) -> list[Finding]:
    """Drop findings that have gone on since someone accepted them, or since `horizon`."""
    accepted = {i.key: i.last_seen for i in incidents if i.resolution == "accepted"}
    return [f for f in findings if f.key not in accepted or f.onset > max(accepted[f.key], horizon)]
