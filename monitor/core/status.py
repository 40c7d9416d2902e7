"""How a monitor's pipeline is doing, by the clock."""

from dataclasses import dataclass, field
from datetime import datetime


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
