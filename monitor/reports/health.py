"""How a monitor is doing, in one word and a reason. One that is not judging is never healthy."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Row

from monitor.config.settings import MonitorSettings
from monitor.core.data.windowing import Windowing
from monitor.core.incidents import Incident
from monitor.core.status import Judging
from monitor.store import monitors, verdicts, windows

State = Literal["critical", "failing", "warning", "not judging", "unconfirmed", "waiting", "healthy"]
# The newest window is still open, and the labels of the one before may be on their way.
USUAL_LAG_WINDOWS, USUAL_LABEL_LAG = 3, timedelta(days=2)


class Coverage(NamedTuple):
    """What the checks that can page have made of the newest windows."""

    state: State
    reason: str = ""
    through: Judging = Judging()

    @property
    def is_judging(self) -> bool:
        return self.state in ("healthy", "unconfirmed")


def coverage(
    connection: Connection,
    monitor: Row[Any] | None,
    passes: dict[verdicts.Pass, verdicts.Progress],
    newest: datetime | None,
    windowing: Windowing,
) -> Coverage:
    """`newest` is the end of the newest window."""
    if monitor is None or newest is None:
        return Coverage("waiting", "No predictions yet. `monitor check` shows what the sources give.")
    if not passes:
        return Coverage("waiting", "No window has closed yet.")
    paging = monitors.paging_checks(passes)
    if not paging:
        return Coverage("not judging", "No check looks for faults. Add `loss_attribution` to `checks`.")
    through, lag = monitors.judging(monitor, passes), USUAL_LAG_WINDOWS * windowing.size
    behind = min((verdicts.Pass(name, False) for name in paging), key=lambda key: passes[key].seen)
    if through.inputs is None or (newest - through.inputs > lag and through.inputs < passes[behind].seen):
        said = verdicts.latest(connection, monitor.id, behind.check) or "no window has closed"
        return Coverage("not judging" if through.inputs else "waiting", f"Not judged: {said}.", through)
    inputs = f"Inputs are judged through {windowing.show_end(through.inputs)}"
    if through.loss is None:
        return Coverage("unconfirmed", f"{inputs}. The loss waits for labels.", through)
    late = through.inputs - through.loss > max(lag, USUAL_LABEL_LAG)
    reason = f"{inputs}, and the loss through {windowing.show_end(through.loss)}."
    return Coverage("unconfirmed" if late else "healthy", reason, through)


def health(covered: Coverage, still_open: Sequence[Incident], error: str | None) -> State:
    severities = {incident.severity for incident in still_open}
    if "critical" in severities:
        return "critical"
    if error:
        return "failing"
    return "warning" if "warning" in severities else covered.state


def coverage_of(connection: Connection, settings: MonitorSettings) -> Coverage:
    monitor = monitors.find(connection, settings.name)
    spans = windows.spans(connection, monitor.id) if monitor else []
    passes = verdicts.progress(connection, monitor.id).get(monitor.id, {}) if monitor else {}
    newest = settings.windowing.end_of(spans[-1].last) if spans else None
    return coverage(connection, monitor, passes, newest, settings.windowing)
