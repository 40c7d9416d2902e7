"""Stands in for a trained model. The service and the monitor both import it."""

import numpy as np


def probability(customers):
    """Of a data frame, or of one customer's features."""
    margin = 0.6 * customers["complaints"] - 0.05 * customers["months"]
    return 1 / (1 + np.exp(-margin))
