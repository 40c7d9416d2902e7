"""Where rows are explained: on this process's threads, or on a Dask cluster."""

import pickle
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from monitor.config.settings import Executor as ExecutorSettings
from monitor.contracts import require
from monitor.core.attribution.explained import Explained
from monitor.core.jit import usable_cores
from monitor.runtime.model_setup import ModelSetup

MODELS_PER_WORKER = 8


class Threads:
    """Each batch is spread over all threads, while the next one is read and the last one stored."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or usable_cores()

    def depth(self) -> int:
        """How many batches should be under way at once."""
        return 2

    def submit(self, setup: ModelSetup, table: pa.Table, chosen: np.ndarray) -> Future[Explained]:
        # A thread of its own, so that a small batch never queues behind another monitor's backlog.
        pool = ThreadPoolExecutor(1)
        future = pool.submit(setup.scorer.score, table, chosen, self.threads)
        pool.shutdown(wait=False)
        return future

    def close(self) -> None:
        pass


class Dask(Threads):
    """One batch per worker thread. A model travels to each worker once, which builds its tables."""

    def __init__(self, address: str | None, workers: int | None) -> None:
        super().__init__(workers)
        self._distributed, self._address = require("distributed", "dask"), address
        self._client: Any = None
        self._sent: WeakKeyDictionary[ModelSetup, Any] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def depth(self) -> int:
        return 2 * max(1, sum(self._connected().nthreads().values()))

    def submit(self, setup: ModelSetup, table: pa.Table, chosen: np.ndarray) -> Future[Explained]:
        import cloudpickle  # A model holds functions, which plain pickle cannot send.

        # Model and rows are parts of tasks, not scattered, so that they survive the death of a worker.
        client = self._connected()
        with self._lock:
            if setup not in self._sent or self._sent[setup].status in ("error", "cancelled"):
                packed = cloudpickle.dumps(setup.scorer)
                self._sent[setup] = client.submit(bytes, packed, key=f"model-{uuid.uuid4()}")
            sent = self._sent[setup]
        return client.submit(_explain, sent, table, chosen, key=f"explain-{uuid.uuid4()}")

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _connected(self) -> Any:
        with self._lock:
            if self._client is None or self._client.status != "running":
                local = {"n_workers": self.threads, "threads_per_worker": 1, "dashboard_address": None}
                options = {} if self._address else local
                self._client = self._distributed.Client(self._address, set_as_default=False, **options)
                self._sent.clear()
            return self._client


def open_executor(settings: ExecutorSettings) -> Threads:
    if settings.type == "dask":
        return Dask(settings.address, settings.threads)
    return Threads(settings.threads)


_unpacking = threading.Lock()


def _explain(packed: bytes, table: pa.Table, chosen: np.ndarray) -> Explained:
    """Runs on a Dask worker."""
    with _unpacking:
        scorer = _unpacked(packed)
    return scorer.score(table, chosen, threads=1)


@lru_cache(MODELS_PER_WORKER)
def _unpacked(packed: bytes) -> Any:
    return pickle.loads(packed)
