"""Seeded samples of rows, as flags. Stored series are recognised by these, so they must not change."""

from typing import Any

import numpy as np
import pandas as pd


def sample(rows: int, wanted: int) -> np.ndarray:
    """For rows whose order is fixed."""
    return _lowest(np.random.default_rng(0).random(rows), wanted)


def sample_by_id(ids: Any, wanted: int) -> np.ndarray:
    """The same rows, whatever the order in which they arrived."""
    return _lowest(pd.util.hash_array(np.asarray(ids), categorize=False), wanted)


def _lowest(numbers: np.ndarray, count: int) -> np.ndarray:
    if len(numbers) <= count:
        return np.ones(len(numbers), bool)
    return numbers < np.partition(numbers, count)[count]
