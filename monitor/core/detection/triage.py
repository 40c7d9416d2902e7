"""One incident per fault: its symptoms are listed on it, and what comes every month is only noted."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from monitor.core.incidents import Incident

# Onsets this many windows apart, or fewer, belong to one event.
SAME_ONSET = 2
MONTH, MONTH_SLACK = timedelta(days=30.4), timedelta(days=3)
# How far back the incidents are that `triage` needs.
LOOK_BACK = 2 * MONTH + 2 * MONTH_SLACK
MONTHLY = " The same came and went in each of the last two months."


def triage(
    before: Sequence[Incident], after: Sequence[Incident], now: datetime, window: timedelta
) -> list[Incident]:
    """`after` is `before` as one check left it: the same incidents in the same order, and then new ones."""
    result = [
        new if new is old else _unless_monthly(new, old.severity, before, window)
        for old, new in zip(before, after, strict=False)
    ]
    for new in after[len(before) :]:
        new = _unless_monthly(new, "info", before, window)
        faults = [at for at, fault in enumerate(result) if _explains(fault, new, now, window)]
        if faults:
            result[faults[0]] = _listing(result[faults[0]], new)
        elif new.cause:
            _take_over(result, new, now, window)
        else:
            result.append(new)
    return result


def _explains(fault: Incident, finding: Incident, now: datetime, window: timedelta) -> bool:
    if not (fault.cause and finding.symptom):
        return False
    lasts = not fault.as_of(now).resolved or (
        fault.resolution == "accepted" and finding.onset < fault.last_seen
    )
    same_features = {one.feature for one in finding.culprits} <= {one.feature for one in fault.culprits}
    together = abs(finding.onset - fault.onset) <= SAME_ONSET * window
    follows = same_features and (finding.onset > fault.onset or not finding.culprits)
    return lasts and fault.detected <= now and (together or follows)


def _listing(fault: Incident, symptom: Incident) -> Incident:
    return replace(fault, symptoms=fault.symptoms | {f"{symptom.check} {symptom.key}": symptom.summary})


def _take_over(incidents: list[Incident], fault: Incident, now: datetime, window: timedelta) -> None:
    """A warning that came first becomes the fault's incident, so that people follow one thing."""
    earlier = [
        at
        for at, one in enumerate(incidents)
        if one.severity == "warning" and not one.resolved and _explains(fault, one, now, window)
    ]
    for at in earlier:
        fault = _listing(fault, incidents[at])
    for at in earlier[1:]:
        incidents[at] = replace(incidents[at], resolved=now, resolution="superseded")
    if not earlier:
        incidents.append(fault)
        return
    first = incidents[earlier[0]]
    kept: dict[str, Any] = {name: getattr(first, name) for name in ("id", "acknowledged", "silenced_until")}
    incidents[earlier[0]] = replace(fault, detected=min(first.detected, fault.detected), **kept)


def _unless_monthly(
    incident: Incident, so_far: str, earlier: Sequence[Incident], window: timedelta
) -> Incident:
    """Only noted, while it is no longer and not much worse than it was one and two months before."""
    if so_far != "info" or incident.severity == "info" or incident.series_id is None:
        return incident

    def came(months: int) -> bool:
        return any(
            (old.check, old.feature, old.cause, old.segment)
            == (incident.check, incident.feature, incident.cause, incident.segment)
            and (old.cause or old.key == incident.key)
            and old.resolved
            and abs(incident.onset - old.onset - months * MONTH) <= MONTH_SLACK
            and incident.last_seen - incident.onset <= old.last_seen - old.onset + window
            and (incident.loss_change or 0) <= 2 * (old.loss_change or 0)
            for old in earlier
        )

    return (
        replace(incident, severity="info", summary=incident.summary + MONTHLY)
        if came(1) and came(2)
        else incident
    )
