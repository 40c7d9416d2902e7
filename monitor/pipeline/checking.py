"""Asks one check for its findings, and turns them into incidents."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from monitor.config.settings import MonitorSettings
from monitor.contracts import Check
from monitor.core.errors import InputError, NoVerdict, describe
from monitor.core.history import History
from monitor.core.incidents import Incident, advance, is_past, not_accepted

BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass
class CheckRunner:
    """A check that fails resolves nothing, stops no other, and is not asked again in this poll."""

    settings: MonitorSettings
    checks: Mapping[str, Check]
    failures: dict[str, Exception] = field(default_factory=dict)

    def working(self, *runs_on: str) -> list[str]:
        checks = self.checks.items()
        return [name for name, check in checks if check.runs_on in runs_on and name not in self.failures]

    def run(self, name: str, history: History, current: list[Incident], now: datetime) -> list[Incident]:
        """The `current` incidents after this check has run as of `now`."""
        if is_past(current, name, now):
            return current
        so_far = [incident for incident in current if incident.detected <= now]
        history = replace(history, check=name, incidents=so_far, segments=self.settings.segments)
        try:
            findings = [finding.checked() for finding in self.checks[name].evaluate(history)]
        except NoVerdict:
            return current
        except Exception as error:
            self.failures[name] = error
            return current
        horizon = history.windows[0].start if history.windows else BEGINNING
        findings = not_accepted(findings, history.check_incidents, horizon)
        series_id = history.series.id if history.series else None
        return advance(current, findings, now, monitor=self.settings.name, series_id=series_id, check=name)

    def raise_first_failure(self) -> None:
        for name, error in self.failures.items():
            raise InputError(f'The check "{name}" failed: {describe(error)}') from error
