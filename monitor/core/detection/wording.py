"""A fault's cost since its onset, and the sentences that the person on call reads."""

from dataclasses import replace

import numpy as np

from monitor.core.blocks import show
from monitor.core.data.windowing import Windowing
from monitor.core.detection.evidence import Evidence, Signal
from monitor.core.detection.signals import DAMAGE, as_share
from monitor.core.detection.suspects import Suspect
from monitor.core.incidents import Culprit, Finding

FADED = " That cost later faded."


def measured(finding: Finding, suspect: Suspect, evidence: Evidence, windowing: Windowing) -> Finding:
    """With the culprits, the cost and the summary filled in."""
    names = list(evidence.series.names)
    since = slice(suspect.onset, None)
    loss, shares = evidence.tracks["loss"], evidence.tracks["share"]
    loss_before = finding.evidence["loss_before"]
    loss_after = float(np.average(loss.values[since, 0], weights=loss.rows[since]))
    after = np.average(shares.values[since], axis=0, weights=loss.rows[since])
    culprits = [
        Culprit(name, float(after[names.index(name)] - before))
        for name, before in finding.evidence["shares_before"].items()
    ]
    signs = [_sign(signal, evidence, since) for signal in suspect.signals if signal.kind in DAMAGE]
    date = windowing.show(finding.onset)
    overall = f"{show(loss_before)} to {show(loss_after)}"
    if culprits:
        change = culprits[0].loss_change or 0.0
        summary = (
            f'"{culprits[0].feature}" has added {_rounded(change)} to the loss '
            f"({change / max(loss_before, 1e-300):.1%} of its usual level) since {date}. "
            f"{' '.join(signs[:2]) or 'Its values look usual, but no longer mean what they did.'} "
            f"Overall loss went from {overall}."
        )
    else:
        summary = (
            f"The loss went from {overall} since {date}, and no single feature accounts for it. "
            f"{_bias(evidence, suspect.onset)}: check the labels."
        )
    if culprits[1:]:
        summary += " Also involved: " + ", ".join(f'"{c.feature}"' for c in culprits[1:]) + "."
    facts = finding.evidence | {"loss_after": loss_after, "signs": signs, "faded": False}
    return replace(finding, summary=summary, culprits=culprits, evidence=facts)


def _bias(evidence: Evidence, onset: int) -> str:
    baseline, bias = evidence.series.baseline, evidence.tracks["bias"]
    if baseline.outputs > 1 or baseline.loss.counts_sides:
        return "Outcomes have moved against the predictions as a whole"
    before, after = (
        np.average(bias.values[part, 0], weights=bias.rows[part])
        for part in (slice(onset), slice(onset, None))
    )
    side = "above" if after > before else "below"
    return f"Outcomes have moved {side} the predictions, by {_rounded(abs(after - before))} on average"


def _rounded(value: float) -> str:
    return show(float(f"{value:.3g}"))


def _sign(signal: Signal, evidence: Evidence, since: slice) -> str:
    series = evidence.series
    values = evidence.tracks[signal.kind].values[since, signal.index]
    now = float(np.nanmean(values)) if np.isfinite(values).any() else signal.level
    if signal.kind == "odd":
        partner = series.features[series.profile.pairs.closest(signal.index) or 0]
        return f'Its values no longer fit the rest of their rows, such as "{partner.name}".'
    change = f"{as_share(now):.0%} of rows, up from {as_share(signal.level):.0%}"
    return {
        "missing": f"It is missing in {change}.",
        "novel": f"It holds values that the reference never did in {change}.",
        "stuck": f"It holds one and the same value in {change}.",
    }[signal.kind]
