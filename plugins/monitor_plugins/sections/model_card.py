"""What is being monitored, and how."""

from monitor.contracts import Section
from monitor.core.blocks import Block, Table
from monitor.core.errors import listed
from monitor.core.presentation.view import View


class ModelCard(Section, frozen=True):
    title = "Model card"

    def build(self, view: View) -> list[Block]:
        series, card = view.series, view.series.card
        categories = sum(feature.levels is not None for feature in series.features)
        cap, classes = view.settings["explain_rows"], series.labels.classes
        facts = {
            "model": card.description,
            "version": series.version,
            "task": view.settings["task"],
            "classes": classes and listed(name or "any other" for name in classes),
            "inputs": (
                f"{len(series.features)}, of which {categories} are categories: "
                f"{listed(f.name for f in series.features)}"
            ),
            "loss": series.baseline.loss.title,
            "attribution": card.exactness,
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
