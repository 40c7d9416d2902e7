"""What a service calls. A call only copies its arguments and queues them."""

from __future__ import annotations

import atexit
import hashlib
import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from monitor_client.rows import LABELS, PREDICTIONS, Call, is_batch, snapshot
from monitor_client.sender import Sender
from monitor_client.spool import Spool
from monitor_client.worker import Worker


class Logger:
    """Logs to one monitor, whose `predictions` and `labels` are of `type: push`.

    It may be made before workers are forked, and be used from any thread.
    """

    def __init__(
        self,
        url: str,
        monitor: str,
        token: str | None = None,
        *,
        spool: str | os.PathLike[str] | None = None,
        max_spool_bytes: int = 256 << 20,
        max_queued_rows: int = 100_000,
    ) -> None:
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname or address.username is not None:
            raise ValueError("Write the monitor's URL as http://host:port, and give any token as `token`.")
        token = token and token.strip()
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("A token must be one line of ASCII.")
        endpoint = f"{url.rstrip('/')}/api/v1/monitors/{quote(monitor, safe='')}"
        # A folder for each endpoint, so that loggers which are given the same one do not mix their rows.
        name = hashlib.sha256(endpoint.encode()).hexdigest()[:16]
        self._folder = Path(spool or _state_folder()).absolute() / name
        self._sender = Sender(endpoint, token)
        self._max_spool_bytes, self._max_queued_rows = max_spool_bytes, max_queued_rows
        self._workers: dict[int, Worker] = {}  # by process, since a fork leaves threads behind
        self._worker()  # It sends what an earlier run left.
        atexit.register(self.close)

    def prediction(self, id: Any, features: Any, score: Any = None, **columns: Any) -> None:
        """One row; or a batch, if `id` is a sequence. `columns` are further ones, such as a version."""
        self._put(PREDICTIONS, id, features, score, columns)

    def label(self, id: Any, label: Any, **columns: Any) -> None:
        """One label; or a batch, if `id` is a sequence."""
        self._put(LABELS, id, None, label, columns)

    @property
    def dropped(self) -> dict[str, int]:
        """The rows that this process has had to drop, by reason."""
        return self._worker().drops.counts()

    def flush(self, timeout: float = 10) -> bool:
        """Wait until the monitor has everything. Returns whether it has; the rest stays in the spool."""
        return self._worker().flush(timeout)

    def close(self, timeout: float = 2) -> None:
        """Spool what is queued, try to send it, and stop the threads. This is done at exit too."""
        if worker := self._workers.get(os.getpid()):
            worker.close(timeout)

    def __enter__(self) -> Logger:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _put(self, stream: str, id: Any, features: Any, value: Any, columns: dict[str, Any]) -> None:
        worker, count = self._worker(), 1
        try:
            count = len(id) if is_batch(id) else 1
            columns = {name: snapshot(cell) for name, cell in columns.items()}
            worker.put(
                Call(stream, time.time(), count, snapshot(id), snapshot(features), snapshot(value), columns)
            )
        except Exception as error:
            worker.drops.add(f"they cannot be copied ({type(error).__name__})", count)

    def _worker(self) -> Worker:
        worker = self._workers.get(os.getpid())
        if worker is None:
            spool = Spool(self._folder, self._max_spool_bytes)
            new = Worker(spool, self._sender, self._max_queued_rows)
            worker = self._workers.setdefault(os.getpid(), new)
            if worker is new:
                worker.start()
        return worker


def _state_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(state, "shapley-monitor-client")
