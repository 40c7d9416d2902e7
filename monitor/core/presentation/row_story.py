"""One row: how its prediction and its loss came about."""

from typing import Any

import numpy as np

from monitor.core import charts
from monitor.core.blocks import Block, Chart, Facts, Table, Text, show, to_json
from monitor.core.data.tables import ID
from monitor.core.data.windowing import from_micros
from monitor.core.stats.rows import Rows
from monitor.core.stats.series import Series

UNITS = {"logit": "log-odds", "softmax": "log-odds", "log": "log of the prediction"}


def tell(row: Rows, series: Series, reasons: int = 4) -> dict[str, Any]:
    """As JSON values. With several classes it speaks of the predicted one."""
    baseline, classes = series.baseline, series.labels.classes
    output, label = row.explained.output[0], row.label[0]
    focus = int(output.argmax())
    explained = bool(row.has_shap[0])
    values = {feature.name: row.inputs.values(at)[0] for at, feature in enumerate(series.features)}
    pushes = row.explained.shap[0, :, focus].astype(float)
    story: dict[str, Any] = {
        "id": row.table[ID][0].as_py(),
        "time": from_micros(row.time[0]).isoformat(),
        "features": values,
        "class": classes and classes[focus if len(classes) > 2 else 1],
        "prediction": baseline.loss.prediction(row.explained.output)[0, focus],
        "label": series.labels.name(label),
        "unit": UNITS.get(baseline.loss.link, "prediction"),
        "output": output[focus],
        "base_output": baseline.background[:, focus].mean(),
        "output_contributions": dict(zip(series.names, pushes, strict=True)) if explained else {},
        "reason_codes": [
            {"feature": series.names[at], "value": values.get(series.names[at]), "effect": pushes[at]}
            for at in np.argsort(-np.abs(pushes), kind="stable")[:reasons]
            if explained and pushes[at]
        ],
        "loss": None,
        "base_loss": None,
        "contributions": {},
    }
    if row.has_label[0]:
        story["loss"] = baseline.loss.value(row.explained.output, row.label)[0]
        story["base_loss"] = baseline.base(row.label)[0]
        shares = baseline.shares(row.explained, row.label)[0]
        story["contributions"] = dict(zip(series.names, shares, strict=True)) if explained else {}
    return to_json(story)


def story_blocks(story: dict[str, Any]) -> list[Block]:
    target = "prediction" if story["class"] is None else f"probability of {story['class']}"
    facts = [(target, story["prediction"]), ("label", story["label"]), ("loss", story["loss"])]
    blocks: list[Block] = [Facts([(name, show(value)) for name, value in facts])]
    if not story["output_contributions"]:
        return [*blocks, Text("This row was not among those explained in its window.", note=True)]

    def steps(key: str, start: str, unit: str) -> charts.Spec:
        values = story["features"]
        names = [f"{n} = {show(values[n])}" if n in values else n for n in story[key]]
        sizes = np.array(list(story[key].values()), float)
        return charts.waterfall(names, sizes, ("average row", story[start]), "this row", unit)

    prediction = steps("output_contributions", "base_output", story["unit"])
    blocks.append(Chart("How the prediction came about", prediction, "Orange raises it.", half=True))
    if story["contributions"]:
        loss = steps("contributions", "base_loss", "loss")
        blocks.append(Chart("How the loss came about", loss, "Orange made it worse.", half=True))
    else:
        blocks.append(Text("The loss can be split once the label arrives.", note=True))
    codes = [
        [code["feature"], code["value"], "raises" if code["effect"] > 0 else "lowers", abs(code["effect"])]
        for code in story["reason_codes"]
    ]
    return [
        *blocks,
        Table(["feature", "value", "direction", f"effect ({story['unit']})"], codes, "Reason codes"),
    ]
