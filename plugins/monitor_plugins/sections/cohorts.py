"""Rows grouped by why the model decided as it did."""

import numpy as np
from pydantic import Field
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Table
from monitor.core.data.samples import shuffled
from monitor.core.errors import NotApplicable
from monitor.core.presentation.by_value import MIN_GROUP_ROWS
from monitor.core.presentation.view import View

DOTS, PROFILE = 700, 8


class Cohorts(Section, frozen=True):
    title = "Cohorts"

    groups: int = Field(5, ge=2, le=7, description="How many groups.")

    def build(self, view: View) -> list[Block]:
        periods = view.periods()
        effects = [rows.explained.shap[..., view.focus].astype(float) for _, rows in periods]
        pooled = np.concatenate(effects)
        count = min(self.groups, len(np.unique(pooled, axis=0)))
        if count < 2 or pooled.shape[1] < 2:
            raise NotApplicable("The explanations are too much alike to group.")
        clusters = KMeans(count, n_init=3, random_state=0).fit(pooled)
        members = [clusters.predict(values) for values in effects]
        order = np.argsort(-np.bincount(members[-1], minlength=count), kind="stable")
        letters = np.array(list("ABCDEFG"))[np.argsort(order)]
        centres, named = clusters.cluster_centers_, dict(zip(order, letters[order], strict=True))
        return [
            _plane(pooled, effects[-1], letters[members[-1]], sorted(letters.tolist())),
            _profiles(view, centres[order], letters[order].tolist()),
            _table(view, members, centres, named),
        ]


def _plane(pooled: np.ndarray, effects: np.ndarray, groups: np.ndarray, letters: list[str]) -> Chart:
    some = shuffled(len(effects), DOTS)
    flat = PCA(2, random_state=0).fit(pooled).transform(effects[some])
    x, y = (c.number(name, None, axis={"labels": False, "ticks": False, "grid": False}) for name in "xy")
    dots = c.data(x=flat[:, 0], y=flat[:, 1], group=groups[some])
    plane = c.mark(
        "circle", dots, {"size": 16}, x=x, y=y, color=c.category("group", scale={"domain": letters})
    )
    caption = "SHAP values on their two main axes: near dots have similar reasons."
    return Chart("Rows by their explanations", c.layers(plane, height=220), caption, half=True)


def _profiles(view: View, centres: np.ndarray, letters: list[str]) -> Chart:
    varying = np.argsort(-centres.std(axis=0), kind="stable")[:PROFILE]
    names = [view.series.names[at] for at in varying]
    spec = c.matrix(names, letters, centres[:, varying].T, "mean SHAP value", signed=True)
    for layer in spec["layer"]:
        layer["encoding"]["x"]["axis"] = {"labelAngle": 0}
    return Chart(
        "Each group's profile", spec, f"Mean SHAP values: orange raises the {view.target}.", half=True
    )


def _table(view: View, members: list[np.ndarray], centres: np.ndarray, letters: dict[int, str]) -> Table:
    periods, body = view.periods(), []
    for group, letter in letters.items():
        centre = centres[group]
        marked = np.argsort(-np.abs(centre))[:2]
        drivers = ", ".join(f"{view.series.names[at]} {'up' if centre[at] > 0 else 'down'}" for at in marked)
        row: list[object] = [letter, drivers]
        for (_, rows), member in zip(periods, members, strict=True):
            labelled = rows[(member == group) & rows.has_label]
            row += [
                f"{np.mean(member == group):.0%}",
                view.loss(labelled).mean() if len(labelled) >= MIN_GROUP_ROWS else None,
            ]
        body.append(row)
    by_period = [f"{what}, {name}" for name, _ in periods for what in ("rows", "loss")]
    return Table(["group", "pushed by", *by_period], body)
