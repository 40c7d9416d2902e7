"""The page: an input, a version or the outcomes are hurting the model. See docs/detection.md."""

from typing import Any, ClassVar

from pydantic import Field

from monitor.contracts import StatefulCheck
from monitor.core.detection import state
from monitor.core.detection.context import Options
from monitor.core.detection.detector import detect
from monitor.core.detection.wording import incident_of
from monitor.core.history import History
from monitor.core.incidents import Incident


class LossAttribution(StatefulCheck, frozen=True):
    """Names what broke, with or without labels, and prices it by scoring the rows again."""

    State: ClassVar[type] = state.State

    threshold: float = Field(4.4, ge=3, description="Score needed; it rises with the column count.")
    min_loss_change: float = Field(
        0.005, ge=0, description="Least cost of a broken input, as a part of the loss."
    )

    def can_page(self) -> bool:
        return True

    def update(self, history: History, state: Any) -> list[Incident]:
        return incidents_of(history, state, Options(self.threshold, self.min_loss_change))


def incidents_of(history: History, memory: state.State, options: Options) -> list[Incident]:
    found = (incident_of(fault, memory, history) for fault in detect(history, memory, options))
    return [incident for incident in found if incident]
