"""What was open during the period."""

from pydantic import Field

from monitor.contracts import Section
from monitor.core.blocks import Block, Table, Text
from monitor.core.presentation import tables
from monitor.core.presentation.view import View


class Incidents(Section, frozen=True):
    title = "Incidents"

    most: int = Field(40, ge=1, description="How many are listed.")

    def build(self, view: View) -> list[Block]:
        if not view.incidents:
            return [Text("No incident was open in this period.")]
        table = tables.incidents(view.incidents, view.windowing)
        blocks: list[Block] = [Table(table.columns, table.rows[: self.most])]
        if more := table.rows[self.most :]:
            blocks.append(Text(f"And {len(more)} more; `monitor incidents` lists them all.", note=True))
        return blocks
