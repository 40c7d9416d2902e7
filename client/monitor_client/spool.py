"""Rows on disk, in a folder that all of a service's processes share.

Each stream has one open file, to which all append. It is sealed, by renaming it, once it is full or there is
nothing else to send. A sealed file never changes, so its name tells the monitor if it comes twice.
"""

from __future__ import annotations

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Under the 1 MiB that proxies often allow.
BATCH_BYTES = 512 << 10
REFUSED = ".refused"
LOCK_RETRY_SECONDS = 0.01
# A lock on a file is a process's, so its threads need another between them.
_thread_locks: dict[tuple[int, Path], threading.Lock] = {}


class Spool:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self._max_bytes = folder, max_bytes

    def append(self, stream: str, lines: Sequence[bytes]) -> int:
        """Returns how many there was room for."""
        with self._locked("write"):
            room, written = self._max_bytes - self._size(), 0
            while written < len(lines) and len(lines[written]) <= room:
                with self._open(stream) as file:
                    size, start = file.tell(), written
                    for line in lines[start:]:
                        if len(line) > room or (size and size + len(line) > BATCH_BYTES):
                            break
                        size, room, written = size + len(line), room - len(line), written + 1
                    file.write(b"".join(lines[start:written]))
                if written < len(lines) and len(lines[written]) <= room:
                    self._seal(stream)
            return written

    def batches(self, stream: str) -> list[Path]:
        """Oldest first. The caller holds `sending`."""
        if not self._sealed(stream) and self._path(stream).exists():
            with self._locked("write"):
                self._seal(stream)
        return self._sealed(stream)

    def sending(self) -> AbstractContextManager[None]:
        return self._locked("send")

    def refuse(self, batch: Path) -> None:
        batch.rename(batch.with_suffix(batch.suffix + REFUSED))

    def retry_refused(self) -> None:
        for batch in self.folder.glob(f"*{REFUSED}"):
            batch.rename(batch.with_suffix(""))

    def holds(self, *suffixes: str) -> bool:
        return any(path.suffix[1:] in suffixes for path in self.folder.glob("*.*"))

    def _sealed(self, stream: str) -> list[Path]:
        return sorted(self.folder.glob(f"*-*.{stream}"))

    def _path(self, stream: str) -> Path:
        return self.folder / f"open.{stream}"

    def _open(self, stream: str) -> BinaryIO:
        """At its end, less any line that a process was killed in."""
        file = self._path(stream).open("a+b")
        file.seek(max(file.tell() - 1, 0))
        if file.read() not in (b"", b"\n"):
            file.seek(0)
            file.seek(file.truncate(file.read().rfind(b"\n") + 1))
        return file

    def _seal(self, stream: str) -> None:
        self._open(stream).close()
        self._path(stream).rename(self.folder / f"{time.time_ns():020}-{uuid.uuid4().hex}.{stream}")

    def _size(self) -> int:
        size = 0
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # It has just been sent.
                size += path.stat().st_size
        return size

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        """`lockf` ends with its process, and unlike `flock` is not handed to a forked one."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        path = self.folder.resolve() / f"{name}.lock"
        with _thread_locks.setdefault((os.getpid(), path), threading.Lock()), path.open("a") as file:
            # Not a blocking call: the kernel takes two processes' threads for a deadlock, and refuses.
            while not _try_lock(file.fileno()):
                time.sleep(LOCK_RETRY_SECONDS)
            yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
