"""An incident's page: its impact, the diagnosis and its proof, the rows, and then the evidence."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np

from monitor.core.blocks import Block, Facts, Table, Text, show
from monitor.core.data.windowing import Windowing
from monitor.core.incidents import Incident
from monitor.core.presentation import by_time, by_value, tables
from monitor.core.presentation.affected import affected
from monitor.core.presentation.view import View


def opening(incident: Incident, windowing: Windowing) -> list[Block]:
    blocks: list[Block] = [Text(incident.summary), _impact(incident, windowing)]
    if incident.answers:
        rows = [
            [windowing.show_time(datetime.fromisoformat(one["time"])), one["answer"], one["note"]]
            for one in incident.answers[::-1]
        ]
        blocks.append(Table(["when", "answer", "note"], rows, "Answers"))
    return blocks


def _impact(incident: Incident, windowing: Windowing) -> Facts:
    impact, change = incident.impact, incident.loss_change
    served, usual = (incident.evidence.get(key) for key in ("loss_as_served", "loss_without"))
    without = {"input": "as repaired", "model": "of the other version"}.get(incident.cause or "", "before")
    guess = ", estimated" * impact.estimated
    facts = {
        "Since": windowing.show(incident.onset),
        f"More wrong decisions{guess}": impact.wrong_decisions and f"{impact.wrong_decisions:,}",
        f"Their cost{guess}": impact.cost and f"{impact.cost:,.0f}",
        f"Loss as served{guess}": served and show(served),
        f"Loss {without}{guess}": usual and show(usual),
        f"Added to the loss{guess}": change and (f"{change / usual:+.1%}" if usual else f"{change:+.3g}"),
        "Version": incident.version,
        "Segment": incident.segment,
        "Detected": windowing.show(incident.detected),
        "Ended": windowing.show(incident.resolved) if incident.resolved else None,
    }
    return Facts([(label, value) for label, value in facts.items() if value])


def evidence(view: View, incident: Incident) -> Iterator[Block]:
    series, columns = view.series, view.series.columns_named(incident.feature)
    name = series.names[series.feature_of_column[columns[0]]] if columns else incident.feature
    for column in columns[:1]:
        yield from by_time.witnesses(view, column)
    if view.after.figures.labelled:
        is_attributed = name in view.trace.names
        if is_attributed:
            yield by_time.loss_contribution(view, name, half=True)
        yield by_time.overall_loss(view, half=is_attributed)
    if not (columns or incident.cause):
        yield by_time.volume(view)
    if incident.series_id:
        yield from _rows(view, incident, columns)
    if view.after.figures.is_measured:
        yield by_time.loss_change(view)
    if incident.symptoms:
        yield Table(["what other checks saw"], [[text] for text in incident.symptoms.values()])
    others = [one for one in view.incidents if one.id != incident.id and one.onset <= incident.last_seen]
    if others:
        yield tables.incidents(others[-8:], view.windowing, "At the same time")
    for column in columns[:2]:
        yield from by_value.close_up(view, column)


def _rows(view: View, incident: Incident, columns: list[int]) -> Iterator[Block]:
    if (rows := view.after.sample) is None:
        return
    rows = rows[affected(incident, rows, view.series)]
    if not len(rows):
        return
    named = [at for one in incident.impact.where for at in view.series.columns_named(one["feature"])]
    shown = columns[:2] or named or view.top_columns(1)
    if rows.has_label.any():
        rows = rows[rows.has_label]
        harm, measure = view.loss(rows), "loss"
    else:  # Where the broken value counted most.
        owner = view.series.feature_of_column[shown[0]]
        harm, measure = np.abs(rows.explained.shap[:, owner, view.focus]), f"its effect ({view.output_unit})"
    yield tables.worst_rows(view, rows, harm, shown, "Affected rows: the worst of a sample", measure)
