"""Cut the trees into *groups*, small subtrees that share one look-up, and lay out their tables.

A row's key in a group has one bit per slot above the group (set if the row fails it) and one per
split inside (set if it goes left). Each feature of the group has a table, indexed by that key.
"""

from typing import NamedTuple

import numpy as np

from monitor.core.jit import kernel
from monitor.core.trees.form import LEAF, Nodes
from monitor.core.trees.paths import Paths, with_ancestors

# Wider groups need fewer look-ups, but larger tables miss the cache more: a table with this many
# entries takes about twice as long to read as a tiny one.
DOUBLING_ENTRIES = 512
# Leaves that would need a longer key are walked.
KEY_BITS = 13
# Tables read in one pass over the rows; more would run out of address registers.
FUSED = 4


class Layout(NamedTuple):
    groups: np.ndarray  # root node of each group; group g's keys are row g + 1 (row 0 stays zero)
    first_table: np.ndarray  # group g has tables first_table[g] to first_table[g + 1]
    table_feature: np.ndarray
    table_start: np.ndarray  # in entries; entry 0 stays zero and pads the passes
    entries: int
    steps: np.ndarray  # (steps, 5): node, side, bit, row read, row written
    passes: np.ndarray  # (passes, 2, FUSED): key rows, table starts
    first_pass: np.ndarray  # feature f has passes first_pass[f] to first_pass[f + 1]
    # Group g's leaf value by its inner key bits: leaf_values[first_value[g] : first_value[g + 1]].
    leaf_values: np.ndarray
    first_value: np.ndarray
    walked: np.ndarray  # flags by node: it leads to a leaf that no table covers


def lay_out(nodes: Nodes, paths: Paths, features: int, max_entries: int) -> Layout:
    bits = paths.slots_above + paths.size // 2
    candidates = np.flatnonzero(bits <= KEY_BITS)
    tables = np.zeros(len(bits), np.int64)
    tables[candidates] = np.diff(_features_of(nodes, paths, candidates)[0])
    cost = np.full(len(bits), np.inf)
    cost[candidates] = tables[candidates] * (1 + 2.0 ** bits[candidates] / DOUBLING_ENTRIES)
    groups = _cheapest_cut(nodes, paths, cost)
    # Small tables first: they take the most work off the walk per byte.
    groups = groups[np.argsort(bits[groups], kind="stable")]
    needed = np.cumsum(tables[groups] << bits[groups])
    groups = np.sort(groups[needed <= max_entries])

    first_table, table_feature = _features_of(nodes, paths, groups)
    table_group = np.repeat(np.arange(len(groups)), np.diff(first_table))
    # Tables are stored in the order of reading, by feature.
    order = np.argsort(table_feature, kind="stable")
    sizes = 1 << bits[groups][table_group[order]].astype(np.int64)
    table_start = np.empty(len(order), np.int64)
    table_start[order] = 1 + np.cumsum(sizes) - sizes

    per_feature = np.bincount(table_feature, minlength=features)
    first_pass = np.r_[0, np.cumsum(-(-per_feature // FUSED))]
    padding = first_pass[:-1] * FUSED - (np.cumsum(per_feature) - per_feature)
    place = np.arange(len(order)) + padding[table_feature[order]]
    passes = np.zeros((first_pass[-1], 2, FUSED), np.int64)
    passes[place // FUSED, 0, place % FUSED] = table_group[order] + 1
    passes[place // FUSED, 1, place % FUSED] = table_start[order]

    edges = np.zeros(len(bits) + 1, np.int32)
    edges[groups] += 1
    edges[groups + paths.size[groups]] -= 1
    uncovered = (nodes.column == LEAF) & (np.cumsum(edges)[:-1] == 0)
    first_value = np.r_[0, np.cumsum(1 << (paths.size[groups] // 2).astype(np.int64))]
    return Layout(
        groups=groups,
        first_table=first_table,
        table_feature=table_feature,
        table_start=table_start,
        entries=1 + int(sizes.sum()),
        steps=_key_steps(nodes, paths, groups),
        passes=passes,
        first_pass=first_pass,
        leaf_values=_leaf_values(nodes, paths, groups, first_value),
        first_value=first_value,
        walked=with_ancestors(paths.parent, uncovered),
    )


@kernel
def _cheapest_cut(nodes: Nodes, paths: Paths, cost: np.ndarray) -> np.ndarray:
    """The disjoint subtrees of least total cost that cover every leaf with a finite one."""
    best = cost.copy()
    for node in range(len(cost) - 1, -1, -1):
        if nodes.column[node] != LEAF:
            best[node] = min(cost[node], best[node + 1] + best[nodes.right[node]])
    roots, node = [], 0
    while node < len(cost):
        if cost[node] == best[node] < np.inf:
            roots.append(node)
            node += paths.size[node] - 1
        node += 1
    return np.array(roots, np.int64)


@kernel
def _features_of(nodes: Nodes, paths: Paths, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's distinct features: those above it, in slot order, then those inside."""
    first = np.zeros(len(groups) + 1, np.int64)
    features = np.zeros(len(groups) * KEY_BITS, np.int64)
    for group, root in enumerate(groups):
        start = first[group]
        node = paths.parent[root]
        while node >= 0:
            features[start + paths.slot[node]] = paths.feature[node]
            node = paths.parent[node]
        stop = start + paths.slots_above[root]
        for node in range(root, root + paths.size[root]):
            if nodes.column[node] != LEAF and paths.feature[node] not in features[start:stop]:
                features[stop] = paths.feature[node]
                stop += 1
        first[group + 1] = stop
    return first, features[: first[-1]]


@kernel
def _key_steps(nodes: Nodes, paths: Paths, groups: np.ndarray) -> np.ndarray:
    """The calls of `mark` that compute every key. A node borrows the row of its first group."""
    row = np.zeros(len(nodes.column), np.int64)
    is_group = np.zeros(len(nodes.column), np.bool_)
    for group in range(len(groups) - 1, -1, -1):
        node = groups[group]
        is_group[node] = True
        while node >= 0:
            row[node] = group + 1
            node = paths.parent[node]
    steps = np.empty((2 * np.count_nonzero(row) + KEY_BITS * len(groups), 5), np.int64)
    count = 0
    for node in np.flatnonzero(row):
        source = row[node] if paths.parent[node] >= 0 else 0
        if is_group[node]:
            bit = 1 << paths.slots_above[node]
            for split in range(node, node + paths.size[node]):
                if nodes.column[split] != LEAF:
                    steps[count] = (split, 1, bit, source, row[node])
                    count = count + 1
                    bit = bit << 1
                    source = row[node]
            continue
        # The right child first, because the left one overwrites the row that both read.
        for child, failing_side in ((np.int64(nodes.right[node]), 1), (node + 1, 0)):
            if row[child]:
                steps[count] = (node, failing_side, 1 << paths.slot[node], source, row[child])
                count += 1
    return steps[:count]


@kernel
def _leaf_values(nodes: Nodes, paths: Paths, groups: np.ndarray, first: np.ndarray) -> np.ndarray:
    values = np.empty(first[-1])
    for group, root in enumerate(groups):
        for key in range(first[group + 1] - first[group]):
            node, bit = root, 0
            while nodes.column[node] != LEAF:
                if key >> bit & 1:
                    node, bit = node + 1, bit + 1
                else:  # Past this split and all of those on its left.
                    node, bit = np.int64(nodes.right[node]), bit + 1 + paths.size[node + 1] // 2
            values[first[group] + key] = nodes.value[node]
    return values
