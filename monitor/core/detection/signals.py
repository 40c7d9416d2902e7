"""Per-window statistics that bear on whether a feature is broken, ready for `core.detection.noise`."""

from collections.abc import Collection, Sequence

import numpy as np

from monitor.core.detection.noise import Track
from monitor.core.history import gather
from monitor.core.stats.bins import MISSING, NOVEL
from monitor.core.stats.misfit import recurring
from monitor.core.stats.series import Series
from monitor.core.stats.window import Window

# Signs of damage that a mere change of population seldom gives, with the least rise that counts.
# Shares are on the arcsine scale, where 0.3 is about 0% to 9%, or 50% to 78%.
DAMAGE = {"missing": 0.3, "novel": 0.3, "stuck": 0.3, "odd": 0.2}
# These are measured against the reference, so its own windows score better than any live one.
IN_SAMPLE = ("novel", "odd")
# These point at one column; an odd pair could be the fault of either.
PLAIN = ("missing", "novel", "stuck")


def harm_tracks(windows: Sequence[Window]) -> dict[str, Track]:
    """By feature, its share of the loss and its misdirection. By input column, its misfit."""
    judged = gather(windows, lambda w: w.stats.labels.rows)
    labelled = gather(windows, lambda window: window.labelled)
    shares = gather(windows, lambda window: window.contributions)
    misdirection = (
        gather(windows, lambda w: w.stats.labels.misdirection),
        gather(windows, lambda w: w.stats.labels.misdirection_variance),
    )
    misfit = recurring(gather(windows, lambda w: w.stats.labels.misfit)) / np.sqrt(labelled)[:, None]
    return {
        "share": Track(shares, gather(windows, lambda w: w.stats.labels.contribution_variance), judged),
        "misdirection": Track(*misdirection, judged),
        "misfit": Track(misfit, np.ones(misfit.shape), labelled),
    }


def served_tracks(windows: Sequence[Window]) -> dict[str, Track]:
    """The loss of the logged predictions, and the explained model's excess over it."""
    judged = gather(windows, lambda w: w.stats.labels.rows)
    moments = {
        "served_loss": gather(
            windows, lambda w: [w.stats.labels.served_loss, w.stats.labels.served_loss_variance]
        ),
        "excess_loss": gather(
            windows, lambda w: [w.stats.labels.excess_loss, w.stats.labels.excess_loss_variance]
        ),
    }
    return {name: Track(own[:, :1], own[:, 1:], judged) for name, own in moments.items()}


def outcome_tracks(windows: Sequence[Window]) -> dict[str, Track]:
    """Of the whole: the loss, and each output's bias in both directions."""
    rows = gather(windows, lambda window: window.labelled)
    loss, bias = gather(windows, lambda window: [window.loss]), gather(windows, lambda w: w.stats.labels.bias)
    return {
        "loss": Track(loss, gather(windows, lambda w: w.stats.labels.loss_variance)[:, None], rows),
        "bias": Track(
            np.c_[bias, -bias], np.tile(gather(windows, lambda w: w.stats.labels.bias_variance), 2), rows
        ),
    }


def share_track(shares: np.ndarray, rows: np.ndarray) -> Track:
    """Shares of rows, on the scale where their sampling noise does not depend on their size."""
    return Track(np.arcsin(np.sqrt(np.clip(shares, 0, 1))), np.full(shares.shape, 0.25), rows)


def as_share(angle: float) -> float:
    return float(np.sin(np.clip(angle, 0, np.pi / 2)) ** 2)


def damage_tracks(
    windows: Sequence[Window], series: Series, broken_columns: Collection[int] = ()
) -> dict[str, Track]:
    """By input column. Pairs with a column that is known to be broken are left out."""
    rows = gather(windows, lambda window: window.rows)
    counts = gather(windows, lambda window: window.stats.inputs.counts[:, [MISSING, NOVEL]])
    sound = ~np.isin(series.profile.pairs.partners, list(broken_columns))
    odd, square, shuffled = (gather(windows, lambda w: w.stats.inputs.pairs) * sound).swapaxes(0, 1)
    # 1 if the column were shuffled; no verdict where even that would give no odd row.
    scale = shuffled.sum(axis=2)
    scale = np.where(scale * rows[:, None] >= 1, scale, np.nan)
    # Partners overlap, so their variances add up to somewhere between a sum and its square.
    variance = np.sqrt(square).sum(axis=2) ** 2 / 2 + 0.5 / rows[:, None]
    return {
        "missing": share_track(counts[..., 0] / rows[:, None], rows),
        "novel": share_track(counts[..., 1] / rows[:, None], rows),
        "stuck": share_track(gather(windows, lambda w: w.stats.inputs.mode_fraction), rows),
        "odd": Track(odd.sum(axis=2) / scale, variance / scale**2, rows),
    }


def damage_size(kind: str, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The rise on the scale of DAMAGE. For `odd` that is the share of rows that look shuffled."""
    return (after - before) / (np.maximum(1 - before, 0.5) if kind == "odd" else 1)
