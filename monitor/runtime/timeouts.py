"""A time limit on plugin code, which cannot be interrupted but can be left behind."""

import queue
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

Item = TypeVar("Item")


def in_background(items: Iterable[Item], seconds: float) -> Iterator[Item]:
    """Iterate on another thread, one item ahead, waiting at most `seconds` for each."""
    handed: queue.Queue[tuple[bool, Any]] = queue.Queue(1)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                handed.put((False, item))
                if abandoned.is_set():
                    break
            getattr(items, "close", lambda: None)()
            ending: BaseException | None = None
        except BaseException as error:
            ending = error
        if not abandoned.is_set():
            handed.put((True, ending))

    threading.Thread(target=produce, daemon=True).start()
    try:
        while not (result := handed.get(timeout=seconds))[0]:
            yield result[1]
    except queue.Empty:
        raise TimeoutError(f"no answer in {seconds:.0f} seconds") from None
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            handed.get_nowait()
    if result[1] is not None:
        raise result[1]
