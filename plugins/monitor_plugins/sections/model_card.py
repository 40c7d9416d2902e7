"""What is being monitored, and how."""

from collections import Counter

from monitor.contracts import Section
from monitor.core.blocks import Block, Table
from monitor.core.errors import listed
from monitor.core.presentation.view import View


class ModelCard(Section, frozen=True):
    title = "Model card"

    def build(self, view: View) -> list[Block]:
        series, card = view.series, view.series.card
        kinds = Counter(feature.kind for feature in series.features)
        cap, classes = view.settings["explain_rows"], series.labels.classes
        facts = {
            "model": card.description,
            "version": series.version,
            "task": view.settings["task"],
            "classes": classes and listed(name or "any other" for name in classes),
            "inputs": f"{len(series.features)}: {listed(f.name for f in series.features)}",
            "their types": ", ".join(f"{kind} ({count})" for kind, count in kinds.most_common()),
            "loss": series.baseline.loss.title,
            "attribution": card.exactness,
            "confirmation": _confirmation(view),
            "rows explained": cap and f"at most {cap:,} a window",
            "surrogate's fidelity": card.fidelity is not None
            and f"R2 of {card.fidelity:.3f} on held-out rows",
            "reference": (
                f"{card.reference_rows:,} rows, "
                f"of which {len(series.baseline.background):,} are the background"
            ),
            "windows": f"{view.settings['window']} in {view.windowing.zone.key}",
        }
        return [Table(["item", "value"], [[name, value] for name, value in facts.items() if value])]


def _confirmation(view: View) -> str | None:
    if view.series.baseline.surrogate and view.series.card.route != "endpoint":
        return None  # There is no copy: the loss is that of the logged predictions.
    stats = [window.stats.predictions for window in view.after.windows]
    compared, mismatched = sum(one.compared for one in stats), sum(one.mismatched for one in stats)
    if not compared:
        return (
            "nothing confirms that our copy of the model answers as the served one does, because no "
            "prediction is logged in these rows; log it, and set columns.prediction"
        )
    return f"the model reproduces the logged prediction in {compared - mismatched:,} of {compared:,} rows"
