"""How a monitor's pipeline is doing, by the clock."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta


@dataclass(frozen=True)
class Judging:
    """How far the checks that can page have judged, in the data's time."""

    inputs: datetime | None = None
    loss: datetime | None = None
    stalled_since: datetime | None = None  # where the rows had come to when the loss was last judged
    longest_stall: timedelta = timedelta(0)


@dataclass(frozen=True)
class Status:
    now: datetime
    started: datetime
    predictions_arrived: datetime | None = None
    labels_arrived: datetime | None = None
    failing_since: datetime | None = None
    error: str | None = None
    expects_labels: bool = True
    early_labels: int = 0  # waiting for their prediction
    set_aside: dict[str, int] = field(default_factory=dict)  # rows of the last day, by reason
    judging: Judging = Judging()
