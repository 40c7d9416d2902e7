"""The one form that every library's trees are read into."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from monitor.core.jit import inlined, kernel

LEAF = -1


@dataclass(frozen=True)
class Tree:
    """One tree as a reader hands it over: arrays by node, the root first, in any order."""

    left: np.ndarray  # LEAF at leaves
    right: np.ndarray
    column: np.ndarray
    threshold: np.ndarray  # a value goes left when it is <= the threshold
    missing_left: np.ndarray
    value: np.ndarray  # read at leaves only
    # Nodes that test a category code instead: the codes that go left. Other codes go right.
    left_codes: Mapping[int, np.ndarray] = field(default_factory=dict)


class Nodes(NamedTuple):
    """All trees of an ensemble in pre-order, so that the left child of node n is n + 1."""

    roots: np.ndarray  # tree t has nodes roots[t] to roots[t + 1], open at the end
    column: np.ndarray  # LEAF at leaves
    right: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray
    code_start: np.ndarray  # node n's bitset is code_bits[code_start[n] : code_start[n + 1]]
    code_bits: np.ndarray


class Ensemble:
    """A sum of trees with one output. Inputs are rounded to `dtype` before they are tested."""

    def __init__(self, trees: Sequence[Tree], offset: float, dtype: type[np.floating]) -> None:
        # Some libraries fold the mean target into the leaves, where float32 tables would lose the
        # differences between them.
        means = [tree.value[tree.left == LEAF].mean() for tree in trees]
        centred = [replace(t, value=t.value - mean) for t, mean in zip(trees, means, strict=True)]
        self.offset, self.dtype = float(offset + sum(means)), dtype
        self.nodes = _flatten(centred, dtype)

    def columns(self, rows: np.ndarray) -> np.ndarray:
        """(rows, columns) in the layout that kernels read: (columns, rows), in `dtype`."""
        with np.errstate(over="ignore"):
            return np.array(rows.T, self.dtype, order="C")

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Raw output for a (rows, columns) matrix of numbers and category codes."""
        return self.offset + sum_leaves(self.nodes, self.columns(rows))


def on_tested_columns(form: Sequence[Ensemble]) -> tuple[list[Ensemble], np.ndarray]:
    """The same trees over a matrix of only the columns that they test, and those columns."""
    tested = np.unique(np.concatenate([[0], *(trees.nodes.column for trees in form)]))
    tested = tested[tested != LEAF]
    narrowed = [copy.copy(trees) for trees in form]
    for trees in narrowed:
        column = np.where(trees.nodes.column == LEAF, LEAF, np.searchsorted(tested, trees.nodes.column))
        trees.nodes = trees.nodes._replace(column=column.astype(np.int32))
    return narrowed, tested


def _flatten(trees: Sequence[Tree], dtype: type[np.floating]) -> Nodes:
    if not trees:
        leaf, zero = np.array([LEAF]), np.zeros(1)
        trees = [Tree(leaf, leaf, zero, zero, zero, zero)]

    def joined(name: str, kind: type) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees]).astype(kind)

    starts = np.cumsum([0] + [len(tree.left) for tree in trees])
    left = joined("left", np.int64)
    order, right, roots = _pre_order(starts, left, joined("right", np.int64))
    exact = joined("threshold", np.float64)[order]
    with np.errstate(over="ignore"):
        threshold = exact.astype(dtype)
        # Rounding a threshold up would send the value just above it the wrong way.
        threshold = np.where(threshold > exact, np.nextafter(threshold, dtype(-np.inf)), threshold)
    listed = {
        start + node: codes
        for start, tree in zip(starts, trees, strict=False)
        for node, codes in tree.left_codes.items()
    }
    code_start, code_bits = _bitsets(order, listed)
    return Nodes(
        roots=roots,
        column=np.where(left == LEAF, LEAF, joined("column", np.int32))[order].astype(np.int32),
        right=right,
        threshold=threshold,
        missing_left=joined("missing_left", np.bool_)[order],
        value=joined("value", np.float64)[order],
        code_start=code_start,
        code_bits=code_bits,
    )


def _bitsets(order: np.ndarray, listed: Mapping[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Where each node's words start, and the words. A node that tests a code has at least one."""
    tests = np.flatnonzero(np.isin(order, list(listed)))
    lists = [listed[node] for node in order[tests].tolist()]
    node = np.repeat(tests, np.fromiter(map(len, lists), np.int64))
    code = np.concatenate([np.zeros(0), *lists]).astype(np.int64)
    words = np.zeros(len(order), np.int64)
    words[tests] = 1
    np.maximum.at(words, node, code // 32 + 1)
    starts = np.r_[0, np.cumsum(words)]
    flags = np.zeros(32 * starts[-1], np.bool_)
    flags[32 * starts[node] + code] = True
    return starts, np.packbits(flags, bitorder="little").view("<u4")


@kernel
def _pre_order(
    starts: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The old index of each reachable node, its right child's new index, and the new roots."""
    order = np.empty(len(left), np.int64)
    new_right = np.zeros(len(left), np.int32)
    roots = np.zeros(len(starts), np.int64)
    count = 0
    for tree in range(len(starts) - 1):
        start = starts[tree]
        pending = [(start, -1)]
        while pending:
            node, right_child_of = pending.pop()
            if right_child_of >= 0:
                new_right[right_child_of] = count
            if left[node] != LEAF:
                pending.append((start + right[node], count))
                pending.append((start + left[node], -1))
            order[count] = node
            count += 1
        roots[tree + 1] = count
    return order[:count], new_right[:count], roots


@inlined
def number_goes_left(value: float, threshold: float, missing_left: bool) -> bool:
    return (value <= threshold) | (missing_left & (value != value))


@inlined
def code_goes_left(value: float, bits: np.ndarray, start: int, stop: int, missing_left: bool) -> bool:
    known = (value >= 0) & (value < (stop - start) * 32)
    code = np.uint64(value if known else 0)
    word = bits[np.uint64(start) + (code >> np.uint64(5))]
    listed = (word >> (code & np.uint64(31))) & np.uint64(1) != 0
    return bool((known & listed) | (missing_left & (value != value)))


@kernel
def mark(
    nodes: Nodes, node: int, columns: np.ndarray, side: bool, bit: int, before: np.ndarray, after: np.ndarray
) -> None:
    """`after = before`, with `bit` set for the rows that go left at `node` (or right: `side`)."""
    values = columns[nodes.column[node]]
    threshold, missing_left = nodes.threshold[node], nodes.missing_left[node]
    start = nodes.code_start[node]
    stop = nodes.code_start[node + 1]
    bits = nodes.code_bits
    if_left, if_right = after.dtype.type(bit * side), after.dtype.type(bit * (not side))
    if stop > start:
        for i in range(len(values)):
            left = code_goes_left(values[i], bits, start, stop, missing_left)
            after[i] = before[i] | (if_left if left else if_right)
    elif after.ctypes.data == before.ctypes.data:
        # Its own loop: the compiler will not vectorise one whose two arrays overlap.
        for i in range(len(values)):
            left = number_goes_left(values[i], threshold, missing_left)
            after[i] |= if_left if left else if_right
    else:
        for i in range(len(values)):
            left = number_goes_left(values[i], threshold, missing_left)
            after[i] = before[i] | (if_left if left else if_right)


@kernel
def sum_leaves(nodes: Nodes, columns: np.ndarray) -> np.ndarray:
    """The sum of the leaves that each row reaches.

    All rows descend one level at a time, so the processor overlaps their steps and guesses none.
    """
    roots, column, right, threshold, missing_left, value, code_start, code_bits = nodes
    count = columns.shape[1]
    total = np.zeros(count)
    at, moving = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for root in roots[:-1]:
        for i in range(count):
            at[i], moving[i] = root, i
        remaining = count if column[root] != LEAF else 0
        while remaining:
            kept = np.uint64(0)
            for k in range(remaining):
                i = moving[k]
                node = at[i]
                x = columns[np.uint32(column[node]), i]
                start, stop = code_start[node], code_start[node + np.uint32(1)]
                if stop > start:
                    left = code_goes_left(x, code_bits, start, stop, missing_left[node])
                else:
                    left = number_goes_left(x, threshold[node], missing_left[node])
                child = np.uint32(right[node] + left * (np.int64(node) + 1 - right[node]))
                at[i], moving[kept] = child, i
                kept += np.uint64(column[child] != LEAF)
            remaining = np.int64(kept)
        for i in range(count):
            total[i] += value[at[i]]
    return total
