"""What a reader of metrics must know about the labels behind them."""

from collections.abc import Sequence

from monitor.core.stats.window import Window

# The z-score at which labelled rows are plainly no fair sample.
BIASED = 3.5
# Over many windows, a difference that is too small to matter would reach that too. In standard deviations.
LEAST_GAP = 0.2
NO_LABELS = "No labels yet."
NOT_MATURE = "Not mature: its labels count once `label_deadline` has passed, and labels are still coming."
UNFAIR = (
    "The labelled rows are no fair sample: they differ plainly from the other rows. "
    "The loss and the metrics hold for the labelled rows only."
)


def is_unfair(windows: Sequence[Window]) -> bool:
    """Not if few of all the labels are affected, as when only the newest windows still wait for some."""
    partial = [window for window in windows if 0 < window.labelled < window.rows]
    # A window's z-score is its gap times the root of this.
    sizes = [window.labelled * (1 - window.labelled / window.rows) for window in partial]
    weighted = abs(sum(window.selection * size**0.5 for window, size in zip(partial, sizes, strict=True)))
    by_score = weighted >= max(BIASED * sum(sizes) ** 0.5, LEAST_GAP * sum(sizes))
    affected = partial if by_score else [window for window in partial if UNFAIR in window.notes]
    return 2 * sum(window.labelled for window in affected) > sum(window.labelled for window in windows)


def caveats(windows: Sequence[Window]) -> list[str]:
    """To be shown beside the metrics of these windows."""
    young = sum(NOT_MATURE in window.notes for window in windows)
    left_out = (
        f"Windows that are left out, since their labels are not mature yet: {young:,} of {len(windows):,}."
    )
    return [UNFAIR] * is_unfair(windows) + [left_out] * bool(young)
