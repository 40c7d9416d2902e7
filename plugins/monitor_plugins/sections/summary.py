"""The period for a manager: how the model is doing, what happened, what it cost and what to do."""

from collections.abc import Iterator

from monitor.contracts import Section
from monitor.core.blocks import Block, Text
from monitor.core.incidents import SEVERITIES, Incident
from monitor.core.presentation import verdict
from monitor.core.presentation.view import View

TOLD = 3


class Summary(Section, frozen=True):
    title = "Summary"

    def build(self, view: View) -> list[Block]:
        words, judging = verdict.in_words(view)
        return [verdict.headline(view), words, *map(Text, _what_happened(view)), judging]


def _what_happened(view: View) -> Iterator[str]:
    """An incident's summary has its cost, and what to do."""
    sent = [one for one in view.incidents if one.severity != "info"]
    sent.sort(key=lambda one: (bool(one.resolved), -SEVERITIES.index(one.severity)))
    yield from (f"{_standing(view, one)}: {one.summary}" for one in sent[:TOLD])
    if sent[TOLD:]:
        yield f"There were {len(sent) - TOLD} more incidents."
    if view.status.error:
        yield f"The monitor's last poll failed: {view.status.error}"
    elif not sent:
        yield "No fault was found in this period, so there is nothing to do."


def _standing(view: View, incident: Incident) -> str:
    if not incident.resolved:
        return "To fix now" if incident.severity == "critical" else "To look at"
    return f"Ended on {view.windowing.show(incident.resolved)} ({incident.resolution})"
