"""Versions and segments side by side."""

from monitor.contracts import Section
from monitor.core.blocks import Block, Text
from monitor.core.errors import NotApplicable
from monitor.core.presentation import by_time, tables
from monitor.core.presentation.view import View
from monitor.core.stats.figures import MIN_LABELS


class Breakdown(Section, frozen=True):
    title = "Versions and segments"

    def build(self, view: View) -> list[Block]:
        blocks: list[Block] = []
        if len(versions := dict(reversed(view.after.by_version().items()))) > 1:
            usual = dict.fromkeys(versions, view.before.figures)
            blocks += [tables.side_by_side(view, "version", versions, usual)]
            blocks += [by_time.side_by_side(view, "Loss by version", versions)]
        if view.verdicts:
            blocks.append(tables.versions(view.verdicts))
        for column in () if view.segment else view.group_columns:
            segments = view.after.by_segment(column)
            blocks += [tables.side_by_side(view, column, segments, view.before.by_segment(column))]
            blocks += [by_time.side_by_side(view, f"Loss by {column}", segments)]
        if not blocks:
            raise NotApplicable(
                "This needs several versions, or columns under `segments` and no segment chosen."
            )
        return [
            *blocks,
            Text(f"A group with under {MIN_LABELS} labels has no figures. {view.caveats}".strip(), note=True),
        ]
