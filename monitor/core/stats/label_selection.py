"""Whether a row's features tell if it has a label."""

import numpy as np
from scipy.special import chdtrc

from monitor.core.stats.bins import count_slots
from monitor.core.stats.label_caveats import LEAST_GAP

NO_CHANCE = 1e-5
# With fewer rows in a slot, chance reaches far beyond what the chi-square distribution allows.
FEWEST_EXPECTED = 2


def inputs_differ(slots: np.ndarray, labelled: np.ndarray) -> bool:
    """By a chi-square test of each feature's slots."""
    if labelled.all() or not labelled.any():
        return False
    counts, coverage = count_slots(slots), labelled.mean()
    expected = counts * coverage
    variance = expected * (1 - coverage)
    tested = variance >= FEWEST_EXPECTED
    squares = tested * (count_slots(slots[labelled]) - expected) ** 2 / np.maximum(variance, 1)
    statistic = squares.sum(axis=1)
    chance = chdtrc(np.maximum(tested.sum(axis=1), 1), statistic) * len(counts)
    return bool(np.any((chance < NO_CHANCE) & (statistic > LEAST_GAP**2 * len(labelled))))
