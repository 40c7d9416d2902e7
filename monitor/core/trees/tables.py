"""Fill the look-up tables from the background, and read them for a block of rows.

An entry has one float32 *lane* per background weighting; see `core.losses.Coupling`.
"""

import numpy as np

from monitor.core.jit import add_entries, add_scaled, count_bits, kernel, lowest_bit
from monitor.core.trees.form import LEAF, Nodes, mark
from monitor.core.trees.layout import KEY_BITS, Layout
from monitor.core.trees.paths import WEIGHT, Paths

Lanes = tuple[int, ...]


def aligned_zeros(count: int) -> np.ndarray:
    """float32 zeros that start on a cache line, so that no entry straddles two."""
    spare = np.zeros(count + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:count]


@kernel
def compute_keys(nodes: Nodes, steps: np.ndarray, columns: np.ndarray, keys: np.ndarray) -> None:
    for step in range(len(steps)):
        node, side, bit, source, target = steps[step]
        mark(nodes, node, columns, side == 1, bit, keys[source], keys[target])


@kernel
def sum_by_keys(nodes: Nodes, paths: Paths, layout: Layout, keys: np.ndarray) -> np.ndarray:
    """`sum_leaves`, ten times as fast, if groups cover every leaf: a row fails no slot above its own."""
    total, reached = np.zeros(keys.shape[1]), np.zeros(keys.shape[1], np.uint32)
    tree = 0
    for group, root in enumerate(layout.groups):
        above = np.uint32(paths.slots_above[root])
        first = np.uint32(layout.first_value[group])
        group_keys = keys[group + 1]
        failed = np.uint32((1 << above) - 1)
        for i in range(len(group_keys)):
            key = np.uint32(group_keys[i])
            reached[i] = reached[i] if key & failed else np.uint32(first + (key >> above))
        if root + paths.size[root] == nodes.roots[tree + 1]:
            tree += 1
            for i in range(len(group_keys)):
                total[i] += layout.leaf_values[reached[i]]
    return total


@kernel
def fill(
    lanes: Lanes,
    nodes: Nodes,
    paths: Paths,
    layout: Layout,
    keys: np.ndarray,
    weights: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Add background rows, given by their `keys` and (rows, lanes) `weights`, to `tables`."""
    width = len(lanes)
    by_key = np.zeros(width << KEY_BITS, np.float32)
    by_mask = np.zeros(width << KEY_BITS, np.float32)
    by_slot = np.zeros(KEY_BITS * width << KEY_BITS, np.float32)
    masks = np.zeros((2 * KEY_BITS + 1, 1 << KEY_BITS), np.int32)
    for group, root in enumerate(layout.groups):
        above = paths.slots_above[root]
        key_count = 1 << (above + paths.size[root] // 2)
        by_key[: key_count * width] = 0
        for row, key in enumerate(keys[group + 1]):
            add_entries(lanes, by_key, key, weights, (row,))
        for key in range(key_count):
            masks[0, key] = key & ((1 << above) - 1)
        split_bit = 1 << above
        for node in range(root, root + paths.size[root]):
            mask = masks[node - root]
            if nodes.column[node] != LEAF:
                left, right = masks[node + 1 - root], masks[nodes.right[node] - root]
                bit = 1 << paths.slot[node]
                for key in range(key_count):
                    left[key] = mask[key] | (0 if key & split_bit else bit)
                    right[key] = mask[key] | (bit if key & split_bit else 0)
                split_bit <<= 1
                continue
            slots = int(paths.slots_above[node])
            by_mask[: width << slots] = 0
            for key in range(key_count):
                add_entries(lanes, by_mask, mask[key], by_key, (key,))
            _leaf_table(lanes, slots, by_mask, by_slot)
            ancestor, done = paths.parent[node], 0
            while ancestor >= 0:
                slot, table = paths.slot[ancestor], layout.first_table[group]
                if not done >> slot & 1:
                    while layout.table_feature[table] != paths.feature[ancestor]:
                        table += 1
                    start, value = layout.table_start[table], nodes.value[node]
                    for key in range(key_count):
                        entry = (slot << slots) + mask[key]
                        add_scaled(lanes, tables, start + key, by_slot, entry, value)
                ancestor, done = paths.parent[ancestor], done | 1 << slot


@kernel
def _leaf_table(lanes: Lanes, slots: int, by_mask: np.ndarray, by_slot: np.ndarray) -> None:
    """For a leaf worth 1, from the background's weight per Q: each slot's Shapley value, for each P."""
    width = len(lanes)
    by_slot[: slots * width << slots] = 0
    for q_mask in range(1 << slots):
        if by_mask[q_mask * width] == 0:  # Lane 0 counts rows.
            continue
        q = count_bits(q_mask)
        free = ((1 << slots) - 1) & ~q_mask
        p_mask = free
        while True:  # Over every subset of `free`.
            p = count_bits(p_mask)
            gain, loss = WEIGHT[p, q], -WEIGHT[q, p]
            rest = p_mask | q_mask
            while rest:
                slot = lowest_bit(rest)
                weight = gain if q_mask >> slot & 1 else loss
                add_scaled(lanes, by_slot, (slot << slots) + p_mask, by_mask, q_mask, weight)
                rest &= rest - 1
            if p_mask == 0:
                break
            p_mask = (p_mask - 1) & free


@kernel
def look_up(
    lanes: Lanes,
    layout: Layout,
    tables: np.ndarray,
    keys: np.ndarray,
    factors: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` (2, features, rows): lane 0, and all lanes weighted by `factors` (rows, lanes).

    One feature at a time, so that a single row of `sums` stays in cache however wide the model.
    """
    width, count = len(lanes), len(factors)
    for feature in range(len(layout.first_pass) - 1):
        passes = layout.passes[layout.first_pass[feature] : layout.first_pass[feature + 1]]
        if not len(passes):
            continue
        sums[:] = 0
        for rows, starts in passes:
            k0, k1, k2, k3 = keys[rows[0]], keys[rows[1]], keys[rows[2]], keys[rows[3]]
            t0, t1, t2, t3 = starts
            for i in range(count):
                entries = (t0 + k0[i], t1 + k1[i], t2 + k2[i], t3 + k3[i])
                add_entries(lanes, sums, i, tables, entries)
        for i in range(count):
            coupled = np.float32(0)
            for lane in range(width):
                coupled += sums[i * width + lane] * factors[i, lane]
            out[0, feature, i] += sums[i * width]
            out[1, feature, i] += coupled
