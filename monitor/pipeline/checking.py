"""Asks one check for its findings, and turns them into incidents."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from monitor.config.settings import MonitorSettings
from monitor.contracts import Check, StatefulCheck
from monitor.core.detection.triage import triage
from monitor.core.errors import InputError, NoVerdict, describe
from monitor.core.history import History
from monitor.core.incidents import Incident, advance, is_past, not_accepted, revise
from monitor.store import formats
from monitor.store.verdicts import JUDGED, Pass

BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass
class CheckRunner:
    """A check that fails resolves nothing, stops no other, and is not asked again in this poll."""

    settings: MonitorSettings
    checks: Mapping[str, Check]
    failures: dict[str, Exception] = field(default_factory=dict)
    # Of stateful checks. Packed, so that one which fails halfway leaves its state as it was.
    states: dict[str, bytes] = field(default_factory=dict)

    def named(self, runs_on: str) -> list[str]:
        return [name for name, check in self.checks.items() if check.runs_on == runs_on]

    @property
    def passes(self) -> list[Pass]:
        """In the order in which they see a window. Stateful checks build on the others' warnings."""
        stateful = [name for name, check in self.checks.items() if isinstance(check, StatefulCheck)]
        rows = [*self.named("rows"), *self.named("both"), *stateful]
        labels = dict.fromkeys([*stateful, *self.named("labels")])
        return [Pass(name, False) for name in rows] + [Pass(name, True) for name in labels]

    def run(
        self, name: str, history: History, current: list[Incident], now: datetime
    ) -> tuple[list[Incident], str]:
        """The `current` incidents after this check has judged the time `now`, and its verdict."""
        check = self.checks[name]
        origin: dict[str, Any] = {"monitor": self.settings.name, "check": name}
        if history.series:
            alone = sum(version.windows[-1].end == now for version in history.versions) == 1
            origin |= {"series_id": history.series.id, "version": (alone and history.series.version) or None}
        so_far = [incident.as_of(now) for incident in current if incident.detected <= now]
        history = replace(history, check=name, incidents=so_far)
        try:
            if isinstance(check, StatefulCheck):
                state = formats.read(check.State, self.states[name]) if name in self.states else check.State()
                after = revise(current, [one.checked() for one in check.update(history, state)], **origin)
                self.states[name] = formats.dump(state)
            elif is_past(current, name, now):
                after = current
            else:
                findings = [finding.checked() for finding in check.evaluate(history)]
                horizon = history.windows[0].start if history.windows else BEGINNING
                after = advance(
                    current, not_accepted(findings, history.check_incidents, horizon), now, **origin
                )
        except NoVerdict as reason:
            return current, str(reason) or "too little to go on"
        except Exception as error:
            self.failures[name] = error
            return current, f"the check failed: {describe(error)}"
        return triage(current, after, now, self.settings.window), JUDGED

    def raise_first_failure(self) -> None:
        for name, error in self.failures.items():
            raise InputError(f'The check "{name}" failed: {describe(error)}') from error
