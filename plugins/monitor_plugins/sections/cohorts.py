"""Rows grouped by why the model decided as it did."""

from typing import ClassVar

import numpy as np
from pydantic import Field
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from monitor.contracts import Section
from monitor.core import charts as c
from monitor.core.blocks import Block, Chart, Table
from monitor.core.errors import NotApplicable
from monitor.core.view import View

DOTS, PROFILE = 700, 8


class Cohorts(Section, frozen=True):
    title: ClassVar[str] = "Cohorts"

    groups: int = Field(5, ge=2, le=7, description="How many groups.")

    def build(self, view: View) -> list[Block]:
        periods = view.periods()
        pushes = [rows.explained.shap[..., view.focus].astype(float) for _, rows in periods]
        pooled = np.concatenate(pushes)
        count = min(self.groups, len(np.unique(pooled, axis=0)))
        if count < 2 or pooled.shape[1] < 2:
            raise NotApplicable("The explanations are too much alike to group.")
        clusters = KMeans(count, n_init=3, random_state=0).fit(pooled)
        members = [clusters.predict(own) for own in pushes]
        order = np.argsort(-np.bincount(members[-1], minlength=count), kind="stable")
        letters = np.array(list("ABCDEFG"))[np.argsort(order)]
        some = np.random.default_rng(0).permutation(len(pushes[-1]))[:DOTS]
        flat = PCA(2, random_state=0).fit(pooled).transform(pushes[-1][some])
        colour = c.category("group", scale={"domain": sorted(letters.tolist())})
        bare: c.Spec = {"axis": {"labels": False, "ticks": False, "grid": False}}
        dots = c.data(x=flat[:, 0], y=flat[:, 1], group=letters[members[-1][some]])
        plane = c.mark(
            "circle",
            dots,
            {"size": 16},
            x=c.number("x", None, **bare),
            y=c.number("y", None, **bare),
            color=colour,
        )

        centres, names = clusters.cluster_centers_[order], view.series.names
        telling = np.argsort(-centres.std(axis=0), kind="stable")[:PROFILE]
        glyphs = c.matrix(
            [names[at] for at in telling],
            letters[order].tolist(),
            centres[:, telling].T,
            "mean SHAP value",
            signed=True,
        )
        for layer in glyphs["layer"]:
            layer["encoding"]["x"]["axis"] = {"labelAngle": 0}
        body = []
        for group, centre in zip(order, centres, strict=True):
            marked = np.argsort(-np.abs(centre))[:2]
            row = [
                letters[group],
                ", ".join(f"{names[at]} {'up' if centre[at] > 0 else 'down'}" for at in marked),
            ]
            for (_, rows), own in zip(periods, members, strict=True):
                labelled = rows[(own == group) & rows.has_label]
                row += [f"{np.mean(own == group):.0%}", view.loss(labelled).mean() if len(labelled) else None]
            body.append(row)
        columns = [
            "group",
            "pushed by",
            *(f"{what}, {name}" for name, _ in periods for what in ("rows", "loss")),
        ]
        return [
            Chart(
                "Rows by their explanations",
                c.layers(plane, height=220),
                "SHAP values on their two main axes: near dots have like reasons.",
                half=True,
            ),
            Chart(
                "Each group's profile", glyphs, "Mean SHAP values: orange raises the prediction.", half=True
            ),
            Table(columns, body),
        ]
