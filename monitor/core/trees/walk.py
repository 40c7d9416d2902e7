"""Shapley values with no tables: follow a row down with a bitset of background rows beside it."""

import numpy as np

from monitor.core.jit import add_where, count_bits, kernel, lowest_bit
from monitor.core.trees.form import LEAF, Nodes, code_goes_left, mark, number_goes_left
from monitor.core.trees.paths import MAX_SLOTS, WEIGHT, Paths

BITSET_ROWS = 64


@kernel
def walk(
    nodes: Nodes,
    paths: Paths,
    wanted: np.ndarray,
    background: np.ndarray,
    q_masks: np.ndarray,
    rows: np.ndarray,
    pair_weights: np.ndarray,
    plain_weight: float,
    out: np.ndarray,
) -> None:
    """Add the `wanted` leaves to `out` (2, rows, features), for up to 64 background rows.

    `background` is (columns, rows), `rows` is (rows, columns). `out[0]` gives every pair
    `plain_weight`, `out[1]` its `pair_weights` (rows, background rows). `q_masks` is scratch space,
    (nodes of the largest tree, background rows), with a bit for every slot.
    """
    roots, column, right, threshold, missing_left, value, code_start, code_bits = nodes
    feature, slot = paths.feature, paths.slot
    mask = q_masks.dtype.type
    passing = np.zeros(len(q_masks), np.uint64)
    pending = np.zeros((len(q_masks) + 1, 3), np.uint64)
    # Values collect by slot, and move to a feature when its slot changes hands.
    plain, coupled = np.zeros(MAX_SLOTS, np.float32), np.zeros(MAX_SLOTS, np.float32)
    owner = np.zeros(MAX_SLOTS, np.uint32)
    slots = paths.slots_above.max()
    everyone = ~np.uint64(0) >> np.uint64(BITSET_ROWS - background.shape[1])
    for root in roots[:-1]:
        if not wanted[root]:
            continue
        _place_background(nodes, paths, wanted, root, background, q_masks, passing)
        for i in range(len(rows)):
            pending[0, 0], pending[0, 1], pending[0, 2] = root, 0, everyone
            top = np.uint64(1)
            while top:
                top -= np.uint64(1)
                node, p_mask, alive = pending[top, 0], pending[top, 1], pending[top, 2]
                if column[node] == LEAF:
                    p = count_bits(p_mask)
                    leaf = np.float32(value[node])
                    local = node - np.uint64(root)
                    plain_loss = coupled_loss = np.float32(0)
                    while alive:
                        r = np.uint64(lowest_bit(alive))
                        alive &= alive - np.uint64(1)
                        q_mask = q_masks[local, r]
                        q, weight = count_bits(q_mask), pair_weights[i, r]
                        gain, loss = leaf * WEIGHT[p, q], leaf * WEIGHT[q, p]
                        add_where(plain, q_mask, gain)
                        add_where(coupled, q_mask, gain * weight)
                        plain_loss -= loss
                        coupled_loss -= loss * weight
                    add_where(plain, mask(p_mask), plain_loss)
                    add_where(coupled, mask(p_mask), coupled_loss)
                    continue
                j = np.uint64(slot[node])
                if owner[j] != feature[node]:
                    out[0, i, owner[j]] += plain[j] * plain_weight
                    out[1, i, owner[j]] += coupled[j]
                    plain[j], coupled[j], owner[j] = 0, 0, feature[node]
                x = rows[i, np.uint64(column[node])]
                following = node + np.uint64(1)
                start, stop = code_start[node], code_start[following]
                if stop > start:
                    left = code_goes_left(x, code_bits, start, stop, missing_left[node])
                else:
                    left = number_goes_left(x, threshold[node], missing_left[node])
                for child, fails in ((np.uint64(right[node]), left), (following, not left)):
                    child_mask = p_mask | np.uint64(fails) << j
                    # Where the row fails a feature, only background rows that pass it go on.
                    free = (child_mask >> j & np.uint64(1)) - np.uint64(1)
                    child_alive = alive & (passing[child - np.uint64(root)] | free)
                    pending[top, 0], pending[top, 1] = child, child_mask
                    pending[top, 2] = child_alive
                    top += np.uint64((child_alive != 0) & wanted[child])
            for k in range(slots):
                out[0, i, owner[k]] += plain[k] * plain_weight
                out[1, i, owner[k]] += coupled[k]
                plain[k] = coupled[k] = 0


@kernel
def _place_background(
    nodes: Nodes,
    paths: Paths,
    wanted: np.ndarray,
    root: int,
    background: np.ndarray,
    q_masks: np.ndarray,
    passing: np.ndarray,
) -> None:
    """By node of one tree: each background row's Q, and who passes the feature tested last."""
    q_masks[0] = 0
    for node in range(root + 1, root + paths.size[root]):
        if not wanted[node]:
            continue
        parent = int(paths.parent[node])
        masks = q_masks[node - root]
        slot = paths.slot[parent]
        mark(nodes, parent, background, node != parent + 1, 1 << slot, q_masks[parent - root], masks)
        bits = np.uint64(0)
        for r in range(len(masks)):
            bits |= (~np.uint64(masks[r]) >> np.uint64(slot) & np.uint64(1)) << np.uint64(r)
        passing[node - root] = bits
