"""The driver: decides between tables and the walk, and feeds them blocks of rows on threads."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np

from monitor.core.jit import usable_cores
from monitor.core.losses import Coupling
from monitor.core.trees.form import Ensemble, sum_leaves
from monitor.core.trees.layout import Layout, lay_out
from monitor.core.trees.paths import MAX_SLOTS, find_paths
from monitor.core.trees.tables import aligned_zeros, compute_keys, fill, look_up, sum_by_keys
from monitor.core.trees.walk import BITSET_ROWS, walk

DEFAULT_MEMORY = 512 << 20
# Long blocks spread the cost of fetching each table over more rows.
BLOCK_ROWS = 10_240
KEY_BYTES = 48 << 20
# Filling the tables costs about as much as walking this many (row, background row) pairs.
PAIRS_WORTH_TABLES = 20_000

# Fresh memory for each block's keys would spend a sixth of the time on page faults.
_spare_keys: deque[np.ndarray] = deque(maxlen=usable_cores())


class TooDeep(Exception):
    """A path tests more distinct features than a mask has bits."""


class TreeShapley:
    """Exact interventional Shapley values of one ensemble. Safe to share between threads.

    `feature_of_column` says which feature owns each input column. Columns that share a feature,
    such as a one-hot block, enter and leave a coalition together.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        background: np.ndarray,
        feature_of_column: np.ndarray,
        features: int,
        coupling: Coupling,
        memory: int = DEFAULT_MEMORY,
    ) -> None:
        self._ensemble, self._features, self._coupling = ensemble, features, coupling
        self._background, self._memory = background, memory
        self._paths = find_paths(ensemble.nodes, feature_of_column.astype(np.int32))
        slots = int(self._paths.slots_above.max())
        if slots > MAX_SLOTS:
            raise TooDeep(f"one path tests {slots} features; the exact route takes {MAX_SLOTS}")
        self._mask_type = np.uint16 if slots <= 16 else np.uint32 if slots <= 32 else np.uint64
        self._weights = np.array(coupling.background / len(background), np.float32, order="C")
        self._lanes = (0,) * self._weights.shape[1]
        self._tables: tuple[Layout, np.ndarray] | None = None
        self._pairs_seen = 0
        self._building = threading.Lock()

    def build_tables(self) -> None:
        """Build now, not once enough rows have come; results then never depend on batching."""
        with self._building:
            if self._tables is not None:
                return
            nodes, width = self._ensemble.nodes, len(self._lanes)
            layout = lay_out(nodes, self._paths, self._features, self._memory // (4 * width))
            tables = aligned_zeros(layout.entries * width)
            step = _block_rows(layout)
            for start in range(0, len(self._background), step):
                block = slice(start, start + step)
                columns = self._ensemble.columns(self._background[block])
                weights = self._weights[block]
                with self._keys(layout, columns) as keys:
                    fill(self._lanes, nodes, self._paths, layout, keys, weights, tables)
            self._tables = layout, tables

    def explain(
        self, rows: np.ndarray, threads: int = 1, factors: np.ndarray | None = None
    ) -> tuple[np.ndarray, ...]:
        """For (rows, columns): the output (rows,), then two float32 (rows, features) arrays.

        The first is the mean over the background of each pair's Shapley values. The second is the
        same mean with each pair weighted as the coupling says, or by the given (rows, lanes) `factors`
        in place of its `row`.
        """
        self._pairs_seen += len(rows) * len(self._background)
        if self._pairs_seen > PAIRS_WORTH_TABLES:
            self.build_tables()
        tables = self._tables
        output = np.empty(len(rows))
        values = np.zeros((2, self._features, len(rows)), np.float32)
        # Equal blocks, a whole number per thread, so that no thread idles at the end.
        longest = _block_rows(tables[0]) if tables else BLOCK_ROWS
        blocks = -(-len(rows) // (longest * threads)) * threads
        step = max(64, -(-len(rows) // max(blocks, 1)))

        def explain_block(start: int) -> None:
            block = slice(start, start + step)
            given = None if factors is None else factors[block]
            output[block] = self._explain_block(rows[block], given, tables, values[:, :, block])

        starts = range(0, len(rows), step)
        if threads == 1 or len(starts) == 1:
            list(map(explain_block, starts))
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(explain_block, starts))
        return output, values[0].T, values[1].T

    def _explain_block(
        self,
        rows: np.ndarray,
        given: np.ndarray | None,
        tables: tuple[Layout, np.ndarray] | None,
        out: np.ndarray,
    ) -> np.ndarray:
        nodes, columns = self._ensemble.nodes, self._ensemble.columns(rows)
        walked = tables[0].walked if tables else np.ones(len(nodes.column), np.bool_)
        must_walk = walked[nodes.roots[:-1]].any()
        if must_walk:
            output, factors = self._with_factors(sum_leaves(nodes, columns), given)
            out += self._walk(np.ascontiguousarray(columns.T), factors, walked).transpose(0, 2, 1)
        if tables:
            layout, entries = tables
            with self._keys(layout, columns) as keys:
                if not must_walk:
                    output, factors = self._with_factors(sum_by_keys(nodes, self._paths, layout, keys), given)
                looked_up = np.zeros(out.shape, np.float32)
                sums = aligned_zeros(factors.size)
                look_up(self._lanes, layout, entries, keys, factors, sums, looked_up)
            out += looked_up
        return output

    def _with_factors(self, leaf_sums: np.ndarray, given: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        output = self._ensemble.offset + leaf_sums
        return output, np.array(self._coupling.row(output) if given is None else given, np.float32, order="C")

    @contextmanager
    def _keys(self, layout: Layout, columns: np.ndarray) -> Iterator[np.ndarray]:
        shape = (len(layout.groups) + 1, columns.shape[1])
        buffer = np.empty(0, np.uint16)
        with suppress(IndexError):
            buffer = _spare_keys.pop()
        if len(buffer) < shape[0] * shape[1]:
            buffer = np.empty(shape[0] * shape[1], np.uint16)
        keys = buffer[: shape[0] * shape[1]].reshape(shape)
        # No step writes row 0, or the row of a tree that is a single leaf.
        keys[np.r_[True, np.diff(layout.first_table) == 0]] = 0
        compute_keys(self._ensemble.nodes, layout.steps, columns, keys)
        yield keys
        _spare_keys.append(buffer)

    def _walk(self, rows: np.ndarray, factors: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        nodes = self._ensemble.nodes
        paths = self._paths
        weight = 1 / len(self._background)
        out = np.zeros((2, len(rows), self._features))
        for start in range(0, len(self._background), BITSET_ROWS):
            chunk = slice(start, start + BITSET_ROWS)
            background = self._ensemble.columns(self._background[chunk])
            scratch = np.empty((paths.size.max(), background.shape[1]), self._mask_type)
            # Not a matrix product: BLAS rounds differently for different numbers of rows.
            pairs = np.einsum("ik,rk->ir", factors, self._weights[chunk])
            walk(nodes, paths, wanted, background, scratch, rows, pairs, weight, out)
        return out


def _block_rows(layout: Layout) -> int:
    return int(np.clip(KEY_BYTES // (2 * len(layout.groups) + 2), 256, BLOCK_ROWS))
