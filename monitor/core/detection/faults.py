"""Turns suspects into one finding per fault, and keeps each until the fault ends."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from monitor.core.detection.episodes import Timeline, has_ended, step_score
from monitor.core.detection.evidence import Evidence, Signal
from monitor.core.detection.noise import MIN_BASELINE
from monitor.core.detection.signals import DAMAGE
from monitor.core.detection.suspects import Suspect, find_suspects
from monitor.core.detection.wording import FADED, measured
from monitor.core.errors import NoVerdict
from monitor.core.history import History
from monitor.core.incidents import Finding, Incident

# Onsets this many windows apart, or fewer, belong to one fault.
SAME_ONSET = 2
# For this many windows after it opens, an incident takes up better evidence of culprit and onset.
SETTLING = 3
# The score that a later change needs, against the windows since an open fault began, to be its own.
OWN_STEP = 4.5
MAX_CULPRITS = 5


def find_faults(
    history: History, incidents: Sequence[Incident], threshold: float, min_loss_change: float
) -> list[Finding]:
    """`incidents` are the earlier ones on this same stream of windows."""
    timeline = Timeline(history, incidents, labels=True)
    if not timeline.warm or len(timeline.windows) == timeline.first_live:
        raise NoVerdict
    position = {name: at for at, name in enumerate(history.model.names)}
    still_open = [incident for incident in incidents if not incident.resolved]
    known = [position[incident.feature] for incident in still_open if incident.feature]
    evidence = Evidence(timeline, history.model, known)
    suspects = find_suspects(evidence, threshold, min_loss_change)
    for past in (incident for incident in incidents if incident.resolution == "recovered"):
        since = timeline.position(past.last_seen)
        suspects = [s for s in suspects if s.feature != position.get(past.feature) or s.onset >= since]
    findings = []
    for incident in still_open:
        onset = timeline.position(incident.onset)
        signals = [Signal(**signal) for signal in incident.evidence["signals"]]
        blamed = position.get(incident.feature)
        own = Suspect(blamed, onset, incident.evidence["rank"], signals)
        unclaimed = [s for s in suspects if s.feature == blamed or s.feature not in known]
        related = [s for s in unclaimed if _is_part_of(s, own, evidence)]
        suspects = [s for s in suspects if s not in related]
        if has_ended(evidence.deviations(signals)[onset:], np.array([s.size for s in signals])):
            continue
        paged = timeline.position(incident.detected)
        young = sum(window.start >= incident.detected for window in history.windows) <= SETTLING
        revised = any(suspect.damaged for suspect in related) if blamed is None else young
        # No revision may put the onset after the page.
        if revised and related and timeline.first_live < onset and related[0].onset < paged:
            findings.append(_finding(incident.key, related, evidence, history))
        else:
            findings.append(_refreshed(incident, own, related, evidence, history))
    if suspects:
        # One at a time: the rest may be echoes, which the next window can tell.
        related = [s for s in suspects if _is_part_of(s, suspects[0], evidence)]
        findings.append(_finding(history.windows[-1].end.isoformat(), related, evidence, history))
    return findings


def is_known(finding: Finding, others: Sequence[Finding], history: History) -> bool:
    """Whether it is one of `others` seen from elsewhere: the same feature, or the same onset."""
    near = SAME_ONSET * history.windowing.size
    return any(
        finding.feature == other.feature or abs(finding.onset - other.onset) <= near for other in others
    )


def _is_part_of(suspect: Suspect, fault: Suspect, evidence: Evidence) -> bool:
    """Whether a suspect is the same fault, or an echo of it in a related feature."""
    if suspect.feature == fault.feature:
        return not _is_new_break(suspect, fault, evidence)
    if abs(suspect.onset - fault.onset) <= SAME_ONSET:
        return True
    if suspect.onset < fault.onset:
        return not suspect.damaged and fault.feature is not None
    # An echo is as old as the fault, however long it took to stand out from the noise.
    if step_score(evidence.deviations(suspect.signals), fault.onset, suspect.onset) < OWN_STEP:
        return True
    if fault.feature is None:
        return False
    if suspect.damaged:
        return _follows_its_twin(suspect, fault, evidence)

    def growth(values: np.ndarray) -> float:
        return values[suspect.onset :].mean() - values[fault.onset : suspect.onset].mean()

    # A fault that is still growing drags others along, by less than it grows itself.
    shares, loss = evidence.tracks["share"].values, evidence.tracks["loss"].values
    own = growth(loss[:, 0]) / 3 if suspect.feature is None else growth(shares[:, suspect.feature])
    return bool(own < growth(shares[:, fault.feature]))


def _follows_its_twin(suspect: Suspect, fault: Suspect, evidence: Evidence) -> bool:
    """A column and the one that says most about it have both left their range, one after the other."""
    closest = evidence.series.profile.pairs.closest
    twins = {closest(signal.index) for signal in fault.signals if signal.kind == "novel"}
    return any(signal.kind == "novel" and signal.index in twins for signal in suspect.signals)


def _is_new_break(suspect: Suspect, fault: Suspect, evidence: Evidence) -> bool:
    """Sudden damage of a new kind, to a feature that was already under suspicion."""
    earlier = {signal.kind for signal in fault.signals}
    fresh = [s for s in suspect.signals if s.kind in DAMAGE and s.kind not in earlier]
    if not fresh or suspect.onset - fault.onset <= 2 * SAME_ONSET:
        return False
    deviations = evidence.deviations(fresh)
    before = np.nan_to_num(deviations[suspect.onset - 3 : suspect.onset]).mean(axis=0)
    after = np.nan_to_num(deviations[suspect.onset : suspect.onset + 3]).mean(axis=0)
    return bool((after > 4 * np.maximum(before, 1)).any())


def _finding(key: str, suspects: list[Suspect], evidence: Evidence, history: History) -> Finding:
    first, names = suspects[0], history.model.names
    before = _level(evidence, "share", first.onset)
    involved = [] if first.feature is None else suspects[:MAX_CULPRITS]
    blamed = [suspect.feature for suspect in involved if suspect.feature is not None]
    facts = {
        "rank": first.rank,
        "signals": [asdict(signal) for signal in first.signals],
        "loss_before": float(_level(evidence, "loss", first.onset)[0]),
        "shares_before": {names[feature]: float(before[feature]) for feature in blamed},
    }
    onset = evidence.timeline.windows[first.onset].start
    return measured(Finding(key, "critical", "", onset, evidence=facts), first, evidence, history.windowing)


def _refreshed(
    incident: Incident, own: Suspect, related: list[Suspect], evidence: Evidence, history: History
) -> Finding:
    """The same finding with today's figures, and any feature that has since shown its own damage."""
    names, shares = history.model.names, dict(incident.evidence["shares_before"])
    for suspect in related:
        if suspect.damaged and suspect.feature is not None and len(shares) < MAX_CULPRITS:
            level = _level(evidence, "share", suspect.onset)[suspect.feature]
            shares.setdefault(names[suspect.feature], float(level))
    finding = replace(incident.as_finding(), evidence=incident.evidence | {"shares_before": shares})
    # Windows that already look well would water down what the fault cost.
    recovering = (evidence.deviations(own.signals)[-1] < [s.size / 3 for s in own.signals]).all()
    if recovering:
        return incident.as_finding()
    today = measured(finding, own, evidence, history.windowing)
    if today.loss_change is not None and today.loss_change <= 0:
        summary = finding.summary.removesuffix(FADED) + FADED
        return replace(finding, summary=summary, evidence=finding.evidence | {"faded": True})
    return today


def _level(evidence: Evidence, kind: str, onset: int) -> np.ndarray:
    """Before the onset: over live windows if there are enough, else with the reference's too."""
    track, live = evidence.tracks[kind], evidence.timeline.first_live
    before = slice(live if onset - live >= MIN_BASELINE else 0, onset)
    return np.average(track.values[before], axis=0, weights=track.rows[before])
