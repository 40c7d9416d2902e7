"""How a model is doing, in words that need no training in machine learning."""

from collections.abc import Iterator

import numpy as np

from monitor.core.blocks import Block, Facts, Text, show
from monitor.core.presentation.period import BASE, Period
from monitor.core.presentation.view import View
from monitor.core.stats.figures import Figures

# A change in loss of under this part, or under this many standard errors, is called none.
LEAST_CHANGE, CLEAR = 0.03, 2.5


def quality(figures: Figures) -> tuple[str, str]:
    """The one figure that most people know, with its name."""
    value = figures.metrics["accuracy" if figures.classes else "mae"] if figures.is_measured else None
    if figures.classes:
        return "Accuracy", show(None) if value is None else f"{value:.1%}"
    return "Mean error", show(value)


def change(before: Figures, after: Figures) -> float | None:
    """In the loss, as a part of the earlier one. None if either has too few labels."""
    if not (before.is_measured and after.is_measured and before.loss and after.loss is not None):
        return None
    return after.loss / before.loss - 1


def headline(view: View) -> Facts:
    measured, (name, value) = view.measured, quality(view.measured.figures)
    figures, earlier = view.after.figures, _earlier(view.before)
    facts = [
        (name if measured is view.after else f"{name}, {measured.dates}", value),
        (f"{name} {earlier}", quality(view.before.figures)[1]),
        ("Predictions", show(figures.rows)),
        ("With a label", f"{figures.labelled / max(figures.rows, 1):.0%}"),
    ]
    return Facts(facts)


def in_words(view: View) -> list[Block]:
    harm = [one for one in view.incidents if one.severity == "critical" and not one.resolved]
    opening = [f"The model is being hurt, since {view.windowing.show(one.onset)}." for one in harm[:1]]
    return [
        Text(" ".join([*opening, *_against_before(view)])),
        Text(f"{view.caveats} {view.judging}".strip(), note=True),
    ]


def _earlier(before: Period) -> str:
    return f"in {before.dates}" if before.dates else "at launch"


def _against_before(view: View) -> Iterator[str]:
    period, before = view.measured, view.before.figures
    figures, subject = period.figures, f"version {view.version}" if view.version else "the model"
    if not figures.is_measured:
        labels = f"Only {figures.labelled} labels have" if figures.labelled else "No labels have"
        yield f"{labels} come for {period.dates}, so how well it does cannot be measured yet."
        return
    if period is not view.after:
        yield "The newest labels have yet to come."
    rise, (name, value) = change(before, figures), quality(figures)
    if rise is None:
        yield f"{name} in {period.dates} was {value}."
        yield f"The {view.before.title} has too few labels to compare that with."
        return
    error = np.hypot(before.loss_error, figures.loss_error) / (before.loss or 1)
    is_clear = abs(rise) > max(LEAST_CHANGE, CLEAR * error)
    how = "about as well as" if not is_clear else "worse than" if rise > 0 else "better than"
    yield (
        f"In {period.dates}, {subject} did {how} {_earlier(view.before)}: its loss was "
        f"{show(figures.loss)}, against {show(before.loss)} ({rise:+.0%})."
    )
    if is_clear:
        yield from _why(view, period, rise)


def _why(view: View, period: Period, rise: float) -> Iterator[str]:
    old, new = view.before.contributions, period.contributions
    steps = {name: (new.get(name, 0) - old.get(name, 0)) * np.sign(rise) for name in old | new}
    if not (old and new):
        return
    first = max(steps, key=steps.__getitem__)
    source = "a different mix of outcomes" if first == BASE else f'"{first}"'
    part = "Most" if 2 * steps[first] > sum(steps.values()) else "The largest part"
    yield f"{part} of that comes from {source}."
    worse = [one["version"] for one in view.verdicts if one["verdict"] == "worse"]
    for version in (name for name in period.by_version() if name in worse and rise > 0):
        yield f"Version {version} was judged worse than the one before it."
