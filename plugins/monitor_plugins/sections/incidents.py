"""What was open during the period."""

from typing import ClassVar

from pydantic import Field

from monitor.contracts import Section
from monitor.core.blocks import Block, Table, Text
from monitor.core.figures import incident_table
from monitor.core.view import View


class Incidents(Section, frozen=True):
    title: ClassVar[str] = "Incidents"

    most: int = Field(40, ge=1, description="How many are listed.")

    def build(self, view: View) -> list[Block]:
        if not view.incidents:
            return [Text("No incident was open in this period.")]
        table, more = (incident_table(view.incidents, view.windowing), len(view.incidents) - self.most)
        rest = [Text(f"And {more} more; `monitor incidents` lists them all.", note=True)] * (more > 0)
        return [Table(table.columns, table.rows[: self.most]), *rest]
