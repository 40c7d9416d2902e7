"""Which features lie on the way to each node. A set of them is a bit mask over *slots*."""

from math import comb
from typing import NamedTuple

import numpy as np

from monitor.core.jit import kernel
from monitor.core.trees.form import LEAF, Nodes

MAX_SLOTS = 64

# WEIGHT[p, q] = (q - 1)! p! / (p + q)!: the fraction of orderings in which a given feature of Q comes
# last among Q and before all of P.
WEIGHT = np.array(
    [[1 / (q * comb(p + q, q)) if q else 0.0 for q in range(MAX_SLOTS + 1)] for p in range(MAX_SLOTS + 1)],
    np.float32,
)


class Paths(NamedTuple):
    """Arrays by node. Features take slots in the order in which a path first tests them."""

    feature: np.ndarray  # the feature that owns the tested column
    slot: np.ndarray  # that feature's slot
    slots_above: np.ndarray  # distinct features tested before this node
    parent: np.ndarray  # -1 at roots
    size: np.ndarray  # nodes in the subtree, this one included


@kernel
def find_paths(nodes: Nodes, feature_of_column: np.ndarray) -> Paths:
    count = len(nodes.column)
    feature, slot = np.zeros(count, np.int32), np.zeros(count, np.int32)
    slots_above = np.zeros(count, np.int32)
    parent = np.full(count, -1, np.int32)
    size = np.ones(count, np.int32)
    # Pre-order keeps the first slots_above[node] entries valid whenever a node is reached.
    in_slot = np.zeros(len(feature_of_column) + 1, np.int32)
    for node in range(count):
        if nodes.column[node] == LEAF:
            continue
        feature[node] = in_slot[slots_above[node]] = feature_of_column[nodes.column[node]]
        while in_slot[slot[node]] != feature[node]:
            slot[node] += 1
        for child in (node + 1, np.int64(nodes.right[node])):
            parent[child] = node
            slots_above[child] = max(slots_above[node], slot[node] + 1)
    for node in range(count - 1, 0, -1):
        if parent[node] >= 0:
            size[parent[node]] += size[node]
    return Paths(feature, slot, slots_above, parent, size)


@kernel
def with_ancestors(parent: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Flags by node: the chosen nodes and everything above them."""
    flags = chosen.copy()
    for node in range(len(flags) - 1, 0, -1):
        if flags[node] and parent[node] >= 0:
            flags[parent[node]] = True
    return flags
