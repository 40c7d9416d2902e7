"""Errors that are the user's to fix. They are shown as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from monitor.core.secrets import redact


class InputError(ValueError):
    """Says where the fault is, what was found and what to do."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name."""
    names = list(known)
    close = get_close_matches(name, names, n=1)
    return f'The closest is "{close[0]}".' if close else f"Found: {listed(names)}."


def listed(values: Iterable[object], most: int = 12) -> str:
    quoted = [f'"{clipped(str(value), 80)}"' for value in values]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more if quoted else "none"


def clipped(text: str, most: int) -> str:
    """Secrets go first, since one that is cut in two would no longer be recognised."""
    return text if len(text) <= most else redact(text)[: most - 3] + "..."


class NoVerdict(Exception):
    """A check has too little to go on, so its incidents stay as they are."""


class NotApplicable(Exception):
    """A report section has nothing to show. The message, which says why, takes its place."""


def describe(error: BaseException) -> str:
    """One message that is safe to show and to store."""
    if isinstance(error, InputError):
        return clipped(redact(str(error)), 2000)
    # A database error's own text would repeat the statement, and rows with it.
    cause = getattr(error, "orig", None) or error
    return redact(f"{type(cause).__name__}: {' '.join(str(cause).split())}")[:1000]
